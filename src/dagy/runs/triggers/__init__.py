"""What starts runs without a caller: schedules, and the ends of other runs."""
