"""From findings and runs to the `Result` and its folder."""
