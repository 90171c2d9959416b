"""From observations to verdicts, and the loop that runs a search."""
