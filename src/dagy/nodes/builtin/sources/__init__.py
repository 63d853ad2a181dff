"""Nodes that read from a service."""
