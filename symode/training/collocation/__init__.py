"""A model on a chain of windows: its residuals and Jacobians, one window at a time or all together.

| file                                            | its job                                                           |
|-------------------------------------------------|-------------------------------------------------------------------|
| `scheme`, `piecewise`, `sampling`, `mesh`       | a window's nodes and integrals; a solution; its values; its mesh  |
| `window`, `coupled`                             | Newton's method on one window, and the system of all windows      |
| `dense`, `banded`, `bordered`, `linear_systems` | a window's Jacobian, by its structure, and the linear solves      |
| `split`                                         | the same solve by small matrices and iterative refinement         |
| `global_error`, `responses`, `saltation`        | the estimate: one more Newton step, across windows and jumps      |
| `estimate`, `reach`                             | its size in the norm, and which variables feed which              |
| `stability`, `frozen_modes`, `sparse_bounds`    | growing modes that the windows are too long to follow             |
"""
