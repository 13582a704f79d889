"""X as the solvers see it: weighted, centred and never copied."""
