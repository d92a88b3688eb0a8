"""The equation file: text to `Problem`. A file is data, and nothing in it is ever run."""

from symode.language.reading import parse, read
from symode.language.saving import dump, restore

__all__ = ["dump", "parse", "read", "restore"]
