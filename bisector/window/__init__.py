"""Which builds a search runs over: its ends, what lies between them, and where to look next."""
