"""The flows and node types that a server offers."""
