"""Any model for many values of its parameters, with gradients. A batch takes what it can, and the rest is solved alone.

| file            | its job                                                             |
|-----------------|---------------------------------------------------------------------|
| `members`       | sharing the members out, their values, and the backward pass        |
| `single`        | one member of any kind, and its sensitivities                       |
| `moving_edges`  | the discontinuities whose times move with the parameters            |
| `moving_strips` | what the integrals in conditions gain by them                       |
| `gradient`      | what a backward pass is given and returns, and its test of accuracy |
"""
