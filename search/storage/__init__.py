"""The run directory, from which everything about a search can be rebuilt."""
