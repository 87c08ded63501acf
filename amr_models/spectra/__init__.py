"""Splits, metrics and serialisation shared by all models of spectra."""
