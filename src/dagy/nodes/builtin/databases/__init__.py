"""Nodes that talk to SQL databases."""
