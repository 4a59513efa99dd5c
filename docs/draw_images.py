"""Redraw the manual's pictures by running the tutorial: ``python docs/draw_images.py``."""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).resolve().parent


def main():
    matplotlib.use("agg")
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("examples").symlink_to(DOCS.parent / "examples")
        exec("\n".join(blocks), {})
        for path in Path().glob("*.png"):
            # A palette keeps the files small.
            picture = Image.open(path).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
            picture.save(DOCS / "images" / path.name, optimize=True)


if __name__ == "__main__":
    main()
