"""The site that is a Ray cluster. The driver makes the orders; each node works on them in a home of its own."""

from bisector.runner.cluster.site import Cluster

__all__ = ["Cluster"]
