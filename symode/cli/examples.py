"""The equation files that come with symode."""

from pathlib import Path

from symode.errors import ProblemError
from symode.results.files import explained, replacing


def _folder() -> Path:
    """Find the equations: inside the package when it comes from a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "equations" if (package / "equations").is_dir() else package.parent / "equations"


def titles() -> dict[str, str]:
    """Return each file's first line, by its name."""
    files = sorted(_folder().glob("*.txt"))
    return {file.name: file.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ") for file in files}


def copy_to(destination: Path) -> int:
    """Copy the equations with their data and return their number. A file that differs there is never replaced."""
    contents = {destination / file.name: file.read_bytes() for file in sorted(_folder().iterdir())}
    with explained(destination):
        if changed := [path for path, text in contents.items() if path.exists() and path.read_bytes() != text]:
            raise ProblemError(f"'{changed[0]}' exists and differs from the example. Move it, or name another folder.")
        destination.mkdir(parents=True, exist_ok=True)
    for path, text in contents.items():
        if not path.exists():
            with replacing(path) as file:
                file.write(text)
    return len(titles())
