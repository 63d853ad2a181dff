"""The child processes in which a server's runs are driven."""
