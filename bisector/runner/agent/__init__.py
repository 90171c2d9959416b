"""Scripts that run inside the sandbox, on any Python from 3.7, with the standard library alone."""
