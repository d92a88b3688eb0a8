"""A model on a chain of windows: its residuals and Jacobians, one window at a time or all together."""
