class ClusterError(RuntimeError):
    """The cluster cannot run the requested work. The message names the cause."""
