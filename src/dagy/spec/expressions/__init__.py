"""The `${{ ... }}` language of settings."""
