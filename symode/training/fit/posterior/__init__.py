"""Draws from the posterior: its `density` in unbounded coordinates, the Markov `chains`, and their `summary`."""
