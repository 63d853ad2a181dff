"""What the API shows of runs."""
