"""Sweeps: one solve for each point of a grid of constants, on one process or many."""
