"""The dual-branch drug recommender (De Waele et al., eLife 13:RP93242)."""
