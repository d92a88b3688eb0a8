"""What follows from an optimum: standard errors, intervals, bands and warnings."""
