"""Reads problems, from equation files and from SymPy objects. A file is data, and nothing in it is ever run.

text ─────── parsing ─────────────┐
SBML ─────── sbml ────────────────┤
SymPy ────── arguments ───────────┼─▶ syntax tree (`Draft`) ── resolution ─▶ `System`
saved model  saving ──────────────┘
"""

from symode.language.formats import read
from symode.language.reading import parse
from symode.language.saving import dump, restore

__all__ = ["dump", "parse", "read", "restore"]
