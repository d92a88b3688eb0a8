"""Training: least squares over residual blocks, the choice of windows, and the error estimate."""
