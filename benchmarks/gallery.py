"""Draws the images that docs/gallery.md shows, each from the bundled example of its name. Takes about a minute."""

import io
import re
from pathlib import Path

from PIL import Image

import symode

ROOT = Path(__file__).parents[1]
DOTS_PER_INCH = 72


def main() -> None:
    page = (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    for name in re.findall(r"images/gallery/(\w+)\.png", page):
        drawn = io.BytesIO()
        symode.solve(ROOT / "equations" / f"{name}.txt").plot().savefig(drawn, dpi=DOTS_PER_INCH, format="png")
        small = Image.open(drawn).convert("RGB").quantize()
        small.save(ROOT / "docs" / "images" / "gallery" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
