"""Conversion of ICU event tables to windows of time slots (Martínez-Agüero et al. 2020)."""
