"""Memory for calls that work in place, on any device. The count of windows changes from one round to the next."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Generic, TypeVar

import torch
from torch import Tensor

from symode.networks.device import CPU

Bound = TypeVar("Bound")
Calls = list[Callable[[], object]]

_KEPT_SHAPES = 128


class Workspace(Generic[Bound]):
    """Buffers (height, nodes, windows) of any shape, and the calls that `bind` makes for each.

    The buffers of one thread and device share their memory, which so stays in the cache. `prepare` writes a buffer's
    constant rows, after another has been used. All must be done in torch's inference mode.
    """

    def __init__(
        self, height: int, bind: Callable[[Tensor], Bound], prepare: Callable[[Tensor], None] = lambda _: None
    ) -> None:
        self._on = lru_cache(8)(lambda device, thread: _Memory(height, bind, prepare, device))

    def at(self, shape: tuple[int, ...], device: torch.device = CPU) -> Bound:
        """Return what is bound to the buffer for (nodes, windows). It serves until this is called again."""
        return self._on(device, threading.get_ident()).at(shape)


class _Memory(Generic[Bound]):
    """The share of a workspace that one thread has on one device."""

    def __init__(
        self, height: int, bind: Callable[[Tensor], Bound], prepare: Callable[[Tensor], None], device: torch.device
    ) -> None:
        self._height = height
        self._bind = bind
        self._prepare = prepare
        self._numbers = torch.empty(0, dtype=torch.float64, device=device)
        self._bound: dict[tuple[int, ...], tuple[Tensor, Bound]] = {}
        self._last_shape: tuple[int, ...] = ()

    def at(self, shape: tuple[int, ...]) -> Bound:
        if shape not in self._bound:
            self._add(shape)
        buffer, bound = self._bound[shape]
        if shape != self._last_shape:
            self._prepare(buffer)
            self._last_shape = shape
        return bound

    def _add(self, shape: tuple[int, ...]) -> None:
        size = self._height * math.prod(shape)
        if size > len(self._numbers):
            self._bound.clear()
            self._numbers = self._numbers.new_empty(size)
        if len(self._bound) == _KEPT_SHAPES:
            del self._bound[next(iter(self._bound))]
        buffer = self._numbers[:size].view(self._height, *shape)
        self._bound[shape] = buffer, self._bind(buffer)
