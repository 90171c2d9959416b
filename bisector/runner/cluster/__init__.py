"""Runs on a Ray cluster: `executor` is in the command's process, `driver` in a child of it, and `node` on each node."""

from bisector.runner.cluster.executor import RayExecutor

__all__ = ["RayExecutor"]
