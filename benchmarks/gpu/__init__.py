"""Searches and training on a real GPU."""
