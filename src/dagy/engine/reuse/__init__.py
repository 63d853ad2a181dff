"""Which earlier results still hold."""
