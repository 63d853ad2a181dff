"""The node `llm_agent`, which the registry loads by name."""
