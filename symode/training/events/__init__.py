"""What happens between the nodes of a window: events, switches, breakpoints, pulses and poles."""
