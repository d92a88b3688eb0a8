"""Expressions to code for NumPy and torch.

    expressions ─▶ instructions ─┬─▶ source: a Python function
                                 └─▶ tape: torch calls in place, on one buffer

`blocks` adds partial derivatives, and `sums` takes the linear part of each expression into a matrix.
"""
