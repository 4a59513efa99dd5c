"""Segment a colour image, and paint each segment in its mean colour.

python examples/image_segments.py photo.png [segments.png]
"""

import sys

import numpy as np
from PIL import Image

import daskmix as dm

path, painted = (*sys.argv[1:], "image_segments.png")[:2]

model = dm.GaussianMixture(3).fit(path)
segment = model.predict(path).compute()  # (height, width)

colours = model.means_.round().astype(np.uint8)
for k, colour in enumerate(colours):
    print(f"Segment {k}: {np.mean(segment == k):.0%} of the pixels, colour {colour.tolist()}")
Image.fromarray(colours[segment]).save(painted)
