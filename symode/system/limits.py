"""Limits on what a problem may hold. Each is far above real use, and is checked before the work that it bounds."""

FILE_CHARACTERS = 2_000_000
# Names, numbers and signs in one line, with the lines that it runs on into.
LINE_TOKENS = 200_000
TABLE_CHARACTERS = 200_000_000
TABLE_CELLS = 20_000_000
# Brackets, signs and powers inside one another. This and DEPTH keep SymPy's recursion within Python's stack.
NESTING = 50
# Levels of a formula's tree as it is written: a bracket may hold a sum, a sign, a product, a quotient and a power.
TREE_DEPTH = 160
# Levels and nodes of one expression, with every definition written out.
DEPTH = 80
SIZE = 100_000
# Nodes of all expressions written out, and the terms formed on the way to them.
TOTAL_SIZE = 5_000_000
WORK = 1_000_000
# Terms formed in taking one derivative.
DERIVATIVE_WORK = 30_000
# Functions inside one another, from a hyperbolic one down to a root or logarithm. To learn whether such a value is
# real, SymPy expands it into real and imaginary parts, at a cost that multiplies with each level.
HYPERBOLIC_NESTING = 5
# Values of the indices of one statement or sum, and entries of one vector or matrix.
ENTRIES = 100_000
# Terms of the whole problem, with its ranges, sums and matrices written out.
WRITTEN_OUT = 1_000_000
# Rows of a matrix in `det` and `inv`, whose formulas grow as the factorial of that.
INVERTED = 6
ORDER = 20
DIGITS = 400
# Just inside the range of a double.
MAGNITUDE = 1e308
# Of a power whose base varies.
EXPONENT = 1_000_000
# Pieces of all Piecewise in one comparison, whose combinations must be listed.
COMPARED_PIECES = 12
EVENT_REPEATS = 1_000_000
# Rows of a table of events, for one experiment.
EVENT_ROWS = 2_000
# Unknowns of a fit, with the copies that `per` makes. Their covariance is a dense matrix.
UNKNOWNS = 2_000
