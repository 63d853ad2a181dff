"""The LLM nodes' use of pydantic-ai. Importing these takes seconds, so it waits for the first request."""
