"""One repro on one candidate gives one observation; and the places where that happens."""
