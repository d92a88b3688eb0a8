"""The schedule for initial-value problems."""
