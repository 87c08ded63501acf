"""Feature importance of peaks, table features or exposures, for a model of any family."""
