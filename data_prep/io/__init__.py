"""Atomic file output, local and S3 storage, and parallel processing of files."""
