"""Tables of observations and of measured inputs."""
