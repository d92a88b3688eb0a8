"""Periodic orbits of unknown period: found by marching onto them, and then trained as boundary problems."""
