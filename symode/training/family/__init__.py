"""Families (`vary:`): train members on the physics, interpolate between them, and judge the result on others.

| file                                           | its job                                                        |
|------------------------------------------------|----------------------------------------------------------------|
| `driver`                                       | the steps, in order                                            |
| `axes`                                         | the scale of each constant, and the knots on it                |
| `members`, `removable`                         | training members, also where the equations read 0/0            |
| `mesh`, `interpolant`, `compression`           | shared windows, polynomials in the constants, the network      |
| `refinement`, `checks`, `zeros`                | adding members until the error holds on others                 |
| `watched`, `features`, `evolution`, `surfaces` | the search for narrow switches, triggers, pulses and poles     |
| `obstacles`, `resonance`                       | what no family can follow                                      |
| `outputs`                                      | the error of the output columns                                |
"""

from symode.training.family.driver import train_family

__all__ = ["train_family"]
