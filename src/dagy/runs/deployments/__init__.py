"""Flows frozen as versions, with their code."""
