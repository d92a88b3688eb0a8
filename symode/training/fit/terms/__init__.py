"""Unknown functions: `learning` them as networks, and finding `formulas` for them among the terms of a `library`."""
