"""The saved model: one safetensors file with the network, the problem, the report and a format version."""

import hashlib
import json
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

import symode.language
from symode.compiler.model import Model
from symode.compiler.passes.registry import PASSES, rewrite
from symode.compiler.passes.terms import as_fitted
from symode.compiler.pipeline import analyse
from symode.compiler.source_map import source_map_of
from symode.data.observations import TABLE_NOTE
from symode.errors import ProblemError
from symode.language.inputs import without_inputs
from symode.language.problem import Problem
from symode.networks.network import Network
from symode.results.curve import Curve
from symode.results.files import FilePath
from symode.results.report import Report, plain
from symode.results.stated import solved_curve, stated_curve, with_infinite_span
from symode.system.records import Kernels

# Version 2 only adds kinds of statement and of network, and entries of the metadata. So one reader serves both.
FORMAT_VERSION = 2
_READABLE = ("1", "2")

# A file chooses among these by key, and so can name no other code.
_NETWORKS = {
    "windows": "symode.networks.windows:Windows",
    "tailed": "symode.networks.tails:Tailed",
    "mlp": "symode.networks.mlp:MLP",
    "family": "symode.networks.family:Family",
    "fitted": "symode.networks.fitted:Fitted",
}

OWN_MODULE = (
    "a solution on your own torch module cannot be saved, because loading it would have to run your code. "
    "Save the module's state_dict yourself, or solve with network = mlp."
)


def _checksum(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    """Hash the contents. safetensors checks only the layout, and would load a flipped bit as another solution."""
    digest = hashlib.sha256(json.dumps({k: v for k, v in metadata.items() if k != "sha256"}, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def _shareable(report: Report, problem: Problem) -> Any:
    """Return the report as plain JSON, without the user's folders and without the notes on the tables' headers."""
    source = problem.draft.source

    def without_folders(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_folders(item) for key, item in value.items()}
        if isinstance(value, list):
            return [without_folders(item) for item in value]
        return value.replace(source, Path(source).name) if source and isinstance(value, str) else value

    notes = [note for note in report.notes if not note.startswith(TABLE_NOTE)]
    return without_folders(plain(vars(report) | {"notes": notes}))


def _mode_prefix(position: int) -> str:
    return f"mode{position}."


def _kind_of(network: Network) -> str:
    home = f"{type(network).__module__}:{type(network).__name__}"
    kind = next((key for key, known in _NETWORKS.items() if known == home), None)
    if kind is None:
        raise ProblemError(OWN_MODULE)
    return kind


def encode(problem: Problem, curve: Curve, report: Report, modes: Sequence[tuple[Curve, Report]] = ()) -> bytes:
    """Return the contents of the file that `decode` reads. The names of each mode's parts start with its prefix."""
    text, arrays = symode.language.dump(problem)
    tensors = {f"problem.{name}": torch.from_numpy(np.array(array)) for name, array in arrays.items()}
    metadata = {"symode_format": str(FORMAT_VERSION), "problem": text}
    parts = {"": (curve, report)} | {_mode_prefix(position): mode for position, mode in enumerate(modes)}
    for prefix, (own, own_report) in parts.items():
        metadata[f"{prefix}network"] = _kind_of(own.network)
        metadata[f"{prefix}report"] = json.dumps(_shareable(own_report, problem))
        tensors[f"{prefix}span"] = torch.tensor(solved_curve(own).span, dtype=torch.float64)
        tensors[f"{prefix}parameters"] = torch.tensor(without_inputs(own.system, own.parameters))
        tensors |= {f"{prefix}network.{name}": tensor for name, tensor in own.network.tensors().items()}
    tensors = {name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    if passes := source_map_of(curve.system).passes:
        metadata["passes"] = json.dumps(passes)
    if curve.system.memories:
        metadata["kernels"] = json.dumps(astuple(curve.system.kernels))
    return safetensors.torch.save(tensors, metadata | {"sha256": _checksum(metadata, tensors)})


@contextmanager
def refusing_damage(path: FilePath) -> Iterator[None]:
    """Report any failure inside the block as damage to the file."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise ProblemError(f"'{path}' is damaged ({reason:.200}). Solve and save it again.") from None


def _read(path: FilePath) -> tuple[dict[str, str], dict[str, Tensor]]:
    """Return the metadata and tensors of a file in a format that this version knows."""
    if not Path(path).is_file():
        raise ProblemError(f"cannot read the model '{path}': there is no such file.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            version = metadata.get("symode_format")
            if version is None:
                raise ProblemError(f"'{path}' is a safetensors file, but not a model saved by symode.")
            if version not in _READABLE:
                raise ProblemError(
                    f"'{path}' has the format version {version!r:.20}, and this symode reads versions up to "
                    f"{FORMAT_VERSION}. It may come from a newer symode: upgrade to read it."
                )
            # The copies outlive the mapping of the file, which may be replaced later.
            with refusing_damage(path):
                return metadata, {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise ProblemError(f"cannot read the model '{path}': {error.strerror or error}.") from None
    except safetensors.SafetensorError:
        raise ProblemError(
            f"'{path}' is damaged, or is not a model saved by symode. Make one with: symode solve FILE --save MODEL"
        ) from None


def _report(text: str) -> Report:
    """Read a report, and check the entries that tables are made from."""
    report = Report(**json.loads(text))
    np.array([found["value"] for found in (*report.values.values(), *report.parameters.values())], dtype=float)
    if not all(firing["event"] and np.isfinite(firing["time"]) for firing in report.details.get("events", ())):
        raise ValueError("an event lacks its name or its time")
    return report


def decode(path: FilePath) -> tuple[Problem, Curve, Report, list[tuple[Curve, Report]]]:
    """Read a saved model with any modes, and check that its parts belong together."""
    metadata, tensors = _read(path)

    def group(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    with refusing_damage(path):
        if metadata.get("sha256") != _checksum(metadata, tensors):
            raise ValueError("its checksum does not match")
        arrays = {name: tensor.numpy() for name, tensor in group("problem.").items()}
        problem = symode.language.restore(metadata["problem"], arrays)
        passes = [str(name) for name in json.loads(metadata.get("passes", "[]"))]
        stated = problem.system
        if "kernels" in metadata:
            aim, _, choices = json.loads(metadata["kernels"])
            if not np.finfo(float).eps < aim < 1:
                raise ValueError("its kernels have no possible accuracy")
            stated = replace(stated, kernels=Kernels(aim, choices=tuple(tuple(map(float, own)) for own in choices)))
    # A pass that is not registered is no fault of the file.
    if missing := [name for name in passes if name not in PASSES]:
        raise ProblemError(f"'{path}' needs the rewrite pass '{missing[0]:.60}'. Import the module that registers it.")

    def part(prefix: str, model: Model) -> tuple[Curve, Report]:
        kind = pkgutil.resolve_name(_NETWORKS[metadata[f"{prefix}network"]])
        network: Network = kind.from_tensors(group(f"{prefix}network."))
        start, end = tensors[f"{prefix}span"].tolist()
        curve = Curve(model, network, (start, end), tensors[f"{prefix}parameters"].double().numpy())
        shapes = curve.parameters.shape, curve(np.array(curve.span)).shape
        if shapes != ((len(curve.system.parameters),), (len(curve.system.variables), 2)) or not start <= end:
            raise ValueError("its network does not belong to its problem")
        curve = stated_curve(curve)
        return curve, with_infinite_span(_report(metadata[f"{prefix}report"]), curve)

    with refusing_damage(path):
        details = _report(metadata["report"]).details
        model = analyse(as_fitted(rewrite(stated, passes), details.get("terms", {})))
        modes = [part(_mode_prefix(position), model) for position in range(len(details.get("modes", ())))]
        return problem, *part("", model), modes
