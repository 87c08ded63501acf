"""Compare the preset `best` with other model selection methods."""
