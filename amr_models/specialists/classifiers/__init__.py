"""The families that are fitted in one call to a matrix of features."""
