"""Transformations of a system.

`registry` runs the rewrite passes, each from System to System, and `editing` has the changes that they are made of.
`switches` and `reduction` are later stages of `compiler.pipeline`. A fit applies `terms` once it has chosen its layers.
"""
