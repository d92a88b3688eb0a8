"""Infinite spans: the problem is solved up to a horizon, which moves outward until the solution no longer changes."""
