"""The data that every layer shares. Nothing here does I/O, apart from reading settings."""
