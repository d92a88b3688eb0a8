"""A compiler from symbolic ODEs to physics-informed neural networks.

This file is the whole public API. Each name is imported on first use, so that `import symode` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from symode.errors import NotConverged, ProblemError

__version__ = "0.1.0"

__all__ = [
    "Compiled",
    "Layer",
    "NotConverged",
    "Problem",
    "ProblemError",
    "Report",
    "Solution",
    "compile",
    "load",
    "parse",
    "predict",
    "read",
    "solve",
    "sweep",
]

if TYPE_CHECKING:
    from symode.api.layer import Layer
    from symode.api.predict import predict
    from symode.api.solve import solve
    from symode.compiler.export.compiled import Compiled, compile
    from symode.language import parse, read
    from symode.language.problem import Problem
    from symode.results.report import Report
    from symode.results.solution import Solution, load
    from symode.sweeps.sweep import sweep
else:
    _HOMES = {
        "Compiled": "compiler.export.compiled",
        "compile": "compiler.export.compiled",
        "parse": "language",
        "read": "language",
        "Problem": "language.problem",
        "Report": "results.report",
        "Solution": "results.solution",
        "load": "results.solution",
        "Layer": "api.layer",
        "predict": "api.predict",
        "solve": "api.solve",
        "sweep": "sweeps.sweep",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'symode' has no attribute '{name}'")
        return getattr(import_module(f"symode.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
