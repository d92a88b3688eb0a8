"""Spectra: the eigenvalues of the collocation matrices show where the modes are, and then each mode is trained."""
