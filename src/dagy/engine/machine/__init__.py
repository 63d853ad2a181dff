"""What a run does next. It decides, and does nothing."""
