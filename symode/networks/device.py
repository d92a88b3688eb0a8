"""Where networks are trained and evaluated."""

from contextlib import AbstractContextManager, nullcontext

import torch

from symode.errors import ProblemError

CPU = torch.device("cpu")


def available_device(name: str) -> torch.device:
    """Return the device of this name. Raises ProblemError if this machine lacks it."""
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ProblemError(f"the device '{name}' is not available: torch finds no such GPU here. Use device = cpu.")
    return device


def on_device(device: torch.device) -> AbstractContextManager[object]:
    """Return a context within which new tensors are made on the device."""
    # A device context routes every torch call through Python, so the one in force goes without.
    return nullcontext() if device == torch.empty(0).device else device
