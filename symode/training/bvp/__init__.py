"""Boundary problems: all windows are trained together, by Newton's method from a guess or by continuation.

| file                            | its job                                                            |
|---------------------------------|--------------------------------------------------------------------|
| `driver`, `findings`            | from a rough solution to the verdict; the eigenvalues that it found |
| `solver`, `linearised`          | damped Newton steps, mesh refinement and continuation              |
| `dichotomy`                     | the windows that the modes of the linearised equations need        |
| `starts`, `free_end`, `nonzero` | first guesses: in general, for an unknown end, and away from zero  |
"""
