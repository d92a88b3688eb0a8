"""The names of the distributions that noise and priors can have. `training.fit.likelihood` has their formulas."""

# Noise that is added to the prediction, so that its scale has the units of the data.
ADDITIVE = ("normal", "laplace")
# Noise that is added to the prediction's logarithm.
LOGARITHMIC = ("lognormal", "log_laplace")
COUNTS = ("poisson", "negative_binomial")
WITHOUT_SCALE = ("poisson",)
OF_NOISE = (*ADDITIVE, *LOGARITHMIC, *COUNTS)
OF_PRIORS = ("normal", "lognormal", "laplace", "uniform")
