"""Python source as definitions, and one build's definitions spliced into another's files. Pure."""
