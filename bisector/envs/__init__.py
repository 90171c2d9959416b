"""Environments, and the two runtimes in which code from wheels and repros runs."""
