"""Expressions to code for NumPy and torch."""
