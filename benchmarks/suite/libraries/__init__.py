"""The PINN libraries, each set up as well as we know how. Each module has `train(scaled, monitor)`."""
