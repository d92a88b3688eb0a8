"""Initial-value problems: one window after another, from the conditions to the ends of the span.

| file                                   | its job                                                               |
|----------------------------------------|-----------------------------------------------------------------------|
| `tightening`                           | the driver: march, estimate the error, and choose what to tighten     |
| `legs`, `marching`                     | one march toward an end; its loop over windows                        |
| `stepper`, `controller`, `shortest`    | train one window; choose the next length; the least length            |
| `acceptance`, `branch`, `uniqueness`   | the checks that can reject an accurate window, or the start           |
| `conservation`                         | keep invariants and constraints from one window to the next           |
| `warm_start`                           | start from the windows of a solve for nearby parameters               |
| `causes`                               | say why a march cannot go on                                          |
"""
