"""The command line: options in, the Python API called, text out."""

import gc
import io
import os
import sys

# Importing torch and SymPy makes a great many objects and next to no garbage, so collecting meanwhile is wasted.
_ALLOCATIONS_PER_COLLECTION = 1_000_000


def main() -> None:
    """Run as a process of its own, which may therefore change what the library never does."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    # The matrices are small: more threads gain nothing, and spin against other processes.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    from symode.cli.commands import commands

    try:
        commands(prog_name="symode")
    finally:
        # Spares the interpreter a last collection of all those objects.
        gc.freeze()
