"""Solving on one thread. The work is too fine to gain from more, and waiting threads starve other processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

_lock = Lock()
# BLAS has one limit for the whole process, so the first solve to start sets it and the last to end lifts it.
_running: list[Any] = []


@cache
def _pools() -> Any:
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit torch and BLAS to one thread within the block. Unlike `torch.set_num_threads`, this is undone after it."""
    # torch sets up a thread's pool on first use, which would undo the limit.
    torch.get_num_threads()
    with _lock:
        limit = _running[0] if _running else _pools().select(user_api="blas").limit(limits=1)
        _running.append(limit)
    try:
        with _pools().select(user_api="openmp").limit(limits=1):
            yield
    finally:
        with _lock:
            _running.pop()
            if not _running:
                limit.restore_original_limits()
