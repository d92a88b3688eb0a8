"""A problem with every name resolved: its records, the table of functions, calculus and limits. Knows no text."""
