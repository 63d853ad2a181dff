"""A flow compiled for running: all that does not depend on a run."""
