"""Runs on Slurm: `executor` and `job` are in the command's process, `commands` speaks Slurm, `task` is on each node."""
