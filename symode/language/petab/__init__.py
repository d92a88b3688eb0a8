"""Reads a PEtab problem, of format 1, into the syntax tree that an equation file with its data would give.

`files` has the petab library read and check the tables. `conditions` makes experiments of the conditions, `observables`
makes data columns and their noise of the measurements, and `statements` joins those with the parameters and the model.
"""
