"""Generators of random problems with known answers.

Each module here has `KINDS`, a tuple of names, and `generate(seed)`, which returns a problem of the kind
`KINDS[seed % len(KINDS)]`. A problem has `kind`, `text`, `tol` and `error(solution)`, the true error of every number
that the solution vouches for, and may have `options`, further keywords for `symode.solve`. A module's `UNANSWERABLE`
names the kinds that may be refused as a rule, and `EACH_KIND` how many of each the tests take, if not three.
"""
