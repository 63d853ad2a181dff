"""The checks that a flow passes before it runs."""
