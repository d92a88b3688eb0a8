"""Writes indices, sums, vectors, matrices and reactions out, from a syntax tree to one of scalars.

An entry becomes a plain name, `u[3]` or `P[1,2]`, so that nothing after this stage needs to know of shapes.
`expand` is the way in. Nothing here assumes that a scalar is real.
"""
