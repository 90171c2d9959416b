"""One real wheel becomes an offline nightly history with a known bug in it. Nothing else knows about it."""
