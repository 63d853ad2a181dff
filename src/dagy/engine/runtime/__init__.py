"""Carry out what the machine decides: attempts, commits, timers and the lease."""
