"""What happens between the nodes of a window: events, switches, breakpoints, pulses and poles.

| module                               | job                                                                  |
|--------------------------------------|----------------------------------------------------------------------|
| `locator`, `zeros`, `chebyshev`      | find where in a window a guard crosses its level                     |
| `timetable`, `rhythm`                | forecast a crossing, so that a window can aim at it                  |
| `approach`, `resting`                | follow a guard to a level that it reaches without crossing, and stay |
| `guards`, `triggers`, `transitions`  | act at an instant: take new sides, decide what fires, apply the jumps |
| `sliding`, `zeno`                    | deal with switches that chatter, and events that pile up             |
| `breakpoints`, `delays`              | give edges to known times, and to the kinks that delays bring back   |
| `features`, `mesh_features`, `poles` | look for pulses and poles that the nodes miss                        |
| `timing`                             | tell the errors of time from those of the values                     |
"""
