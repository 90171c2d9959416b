"""From findings and trials to the `Result` and its folder."""
