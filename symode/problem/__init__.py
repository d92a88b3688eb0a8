"""The validated statement of what is asked, from text or from SymPy objects."""
