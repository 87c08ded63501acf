class SearchError(RuntimeError):
    """A search could not finish. The message contains the first underlying error."""
