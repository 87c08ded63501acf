"""Rendering of results, on a terminal or as an HTML page."""
