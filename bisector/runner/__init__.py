"""One repro on one build gives one observation; and the places where that happens."""
