"""The compiler: one analysis of a system, lowered to torch residuals and to NumPy functions."""
