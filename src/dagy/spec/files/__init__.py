"""Flow files: read them with the line of every key, and save them without losing a comment."""
