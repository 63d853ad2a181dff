"""The child process that imports users' code to answer questions about it."""
