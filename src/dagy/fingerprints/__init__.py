"""What a result depends on: code, constants and files."""
