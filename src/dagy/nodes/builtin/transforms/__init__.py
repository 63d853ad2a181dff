"""Nodes that reshape tables and text."""
