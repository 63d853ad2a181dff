"""Who may call the server, and with what."""
