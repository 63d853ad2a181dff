"""Nodes that read and write files, on disk and in S3."""
