"""What a result depends on: code, constants and files."""

from dagy.fingerprints.hooks import install

install()  # before the user's modules load, so that what they read is seen
