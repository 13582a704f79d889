"""Functions from a problem to a result. Each of their steps costs about a pass over X."""
