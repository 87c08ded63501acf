"""Simulated data in the real input formats."""
