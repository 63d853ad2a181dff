"""Run the bodies of durable flows: make their calls, and replay those that were recorded."""
