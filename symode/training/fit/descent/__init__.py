"""From one start to the optimum near it: `shooting`, or `penalty` and then `constrained`."""
