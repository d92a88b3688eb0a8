"""How likely the observations are, given the predictions."""
