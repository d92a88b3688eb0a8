"""Unknown functions: `learning` them as networks."""
