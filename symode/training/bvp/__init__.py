"""Boundary problems: all windows are trained together, by Newton's method from a guess or by continuation."""
