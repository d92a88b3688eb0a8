"""SymPy operations whose cost is bounded, and the functions that a problem may use."""
