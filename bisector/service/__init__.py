"""The nightly check, its posts, its schedule and the dashboard."""
