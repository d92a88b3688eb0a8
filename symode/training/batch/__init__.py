"""Many members of one smooth initial-value problem at once, each on windows of its own.

Members lie along the last axis of every array, so that each call works on long rows. A batch vouches only for what is
plainly right. Any member that it doubts is left to a single solve, which has the last word.

| file         | its job                                                                        |
|--------------|--------------------------------------------------------------------------------|
| `solve`      | the steps in order: march, solve again on more nodes, check, halve the windows |
| `equations`  | the highest derivatives as formulas, with their partial derivatives            |
| `kernel`     | a window's integrals, and their transposes                                     |
| `iterations` | Picard's and Newton's iteration on a window                                    |
| `sweeps`     | Picard's sweeps, as torch calls on any device                                  |
| `workspace`  | the memory in which those calls work                                           |
| `curves`     | the trained windows of all members, and their values at any times              |
| `marching`   | choosing the windows                                                           |
| `checks`     | pulses, poles, domains and modes that the nodes do not show                    |
| `adjoint`    | gradients, by the implicit function theorem                                    |
| `tangents`   | forward sensitivities, for the Jacobians of fits                               |
"""
