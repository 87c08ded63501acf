"""Compute resources for a search: starting or joining Ray, and placing trials on it."""

from cluster.errors import ClusterError

__all__ = ["ClusterError"]
