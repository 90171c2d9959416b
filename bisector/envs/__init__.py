"""From a candidate to a locked, installed environment; and the cache that holds them."""
