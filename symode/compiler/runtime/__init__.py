"""A model's compiled functions, as training and the reference solve call them."""
