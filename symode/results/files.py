"""Output files: checked before the work, written whole or not at all, and never over an input."""

import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from symode.errors import ProblemError

FilePath = str | os.PathLike[str]

# The shell may have pointed these at a file with `>>`, and opening them anew would wipe it.
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}
# Windows has no SIGHUP.
_TERMINATING = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def explained(path: FilePath) -> Iterator[None]:
    """Turn a failure to write into bad input that names the path."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ProblemError(f"cannot write '{path}': {error.strerror or error}.") from None


def is_stream(path: Path) -> bool:
    """Tell whether it is a device, a pipe or a standard stream, which is written to and never replaced."""
    return str(path) in _STANDARD_STREAMS or (path.exists() and not path.is_file() and not path.is_dir())


def check_writable(path: FilePath, inputs: Iterable[Path] = ()) -> None:
    """Refuse a path that cannot be written, or that is one of the `inputs`."""
    target = Path(path).expanduser()
    with explained(path):
        if target.is_dir() or os.fspath(path).endswith(("/", os.sep)):
            raise ProblemError(f"cannot write '{path}': it is a folder. Give the name of a file.")
        if is_stream(target):
            return
        if target.exists() and any(source.exists() and target.samefile(source) for source in inputs):
            raise ProblemError(f"'{path}' is an input, and would be overwritten. Choose another name.")
        if target.exists() and not os.access(target, os.W_OK):
            raise ProblemError(f"cannot write '{path}': the file is read-only.")
        folder = Path(os.path.realpath(target)).parent
        if not folder.is_dir():
            raise ProblemError(f"cannot write '{path}': the folder '{folder}' does not exist.")
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def replacing(path: FilePath, inputs: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only once the block has written all of it."""
    check_writable(path, inputs)
    target = Path(path).expanduser()
    with explained(path):
        if is_stream(target):
            descriptor = _STANDARD_STREAMS.get(str(target))
            with open(descriptor or target, "wb", closefd=descriptor is None) as stream:
                yield stream
            return
        target = Path(os.path.realpath(target))
        temporary = target.with_name(f".symode-{uuid.uuid4().hex}.tmp")
        with _removed_afterwards(temporary):
            with temporary.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)


@contextmanager
def _removed_afterwards(path: Path) -> Iterator[None]:
    """Remove a file after the block, also if a signal ends the process there, which would skip any `finally`."""

    def remove_and_terminate(number: int, _frame: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    # Only the main thread may set a handler, and a handler of the user's own stays in force.
    fatal = []
    if threading.current_thread() is threading.main_thread():
        fatal = [number for number in _TERMINATING if signal.getsignal(number) is signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, remove_and_terminate)
        yield
    finally:
        path.unlink(missing_ok=True)
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
