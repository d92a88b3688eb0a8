"""The syntax tree: a problem as it was written, before any name is looked up."""
