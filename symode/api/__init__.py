"""The verbs: from a problem, through training and the reference solve, to a verdict."""
