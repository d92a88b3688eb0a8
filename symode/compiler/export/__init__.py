"""The compiled model for use outside symode: as text, as scripts, and as Python objects."""
