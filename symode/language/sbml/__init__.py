"""Reads SBML into the syntax tree that an equation file would give. Nothing after this knows of SBML.

`document` has libSBML parse, validate and flatten the file; `symbols` finds what determines each symbol; `formulas`
converts MathML; and `statements` and `events` write the model's parts as statements.
"""
