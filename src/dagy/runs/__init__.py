"""All runs of a store. The SDK, the command line and the server act on them through here."""
