"""Indexes, what they publish, and the wheel cache."""
