"""Import the user's code that a flow names."""
