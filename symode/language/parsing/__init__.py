"""Text to the syntax tree: `tokens`, `splitting` into statements, then `statements` and their `expressions`."""
