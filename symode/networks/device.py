"""Where networks are trained and evaluated."""

import torch

from symode.errors import ProblemError


def available_device(name: str) -> torch.device:
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ProblemError(f"the device '{name}' is not available: torch finds no such GPU here. Use device = cpu.")
    return device
