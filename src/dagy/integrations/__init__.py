"""Other libraries on dagy, each loaded only when it is imported."""
