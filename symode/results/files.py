"""Output files: checked before the work, written whole or not at all, and never over an input."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from symode.errors import ProblemError

FilePath = str | os.PathLike[str]

# The shell may have pointed these at a file with `>>`, and opening them anew would wipe it.
_STANDARD_STREAMS = {"/dev/stdout": 1, "/dev/stderr": 2}


@contextmanager
def explained(path: FilePath) -> Iterator[None]:
    """Turns a failure to write into bad input that names the path."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ProblemError(f"cannot write '{path}': {error.strerror or error}.") from None


def is_stream(path: Path) -> bool:
    """Whether it is a device, a pipe or a standard stream, which is written to and never replaced."""
    return str(path) in _STANDARD_STREAMS or (path.exists() and not path.is_file() and not path.is_dir())


def check_writable(path: FilePath, inputs: Iterable[Path] = ()) -> None:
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
    """A file that takes the place of `path` only once the block has written all of it."""
    check_writable(path, inputs)
    target = Path(path).expanduser()
    with explained(path):
        if is_stream(target):
            descriptor = _STANDARD_STREAMS.get(str(target))
            with open(descriptor or target, "wb", closefd=descriptor is None) as stream:
                yield stream
            return
        target = Path(os.path.realpath(target))
        draft = target.with_name(f".symode-{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
