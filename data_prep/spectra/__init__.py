"""Conversion of spectrum files and susceptibility results to a dataset."""
