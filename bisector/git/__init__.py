"""Reading a project's git repository."""
