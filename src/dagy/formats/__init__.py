"""Turn the bytes of a file into a table and back, wherever the file is kept."""
