"""A run's small picture: rows of data on top, the model's reconstructions below them, and PCA's at the bottom."""

import io

import numpy as np
from PIL import Image

from lae.data.dataset import Dataset
from lae.engine.codec import Codec

TILE = 56  # pixels


def reconstructions(data: Dataset, codecs: list[Codec]) -> bytes:
    """A PNG file, with a line of tiles for the rows and one for each codec."""
    rows = data.shown.take(slice(10))
    shape = data.shown.source.image_shape
    versions = np.array([rows, *(codec.decode(codec.encode(rows)) for codec in codecs)])
    if shape:
        versions = data.shown.scaling.undo(versions)
    low, high = versions[0].min(), versions[0].max()
    shades = np.round(255 * np.clip((versions - low) / ((high - low) or 1), 0, 1)).astype(np.uint8)
    sheet = Image.new("RGB" if len(shape) == 3 else "L", (TILE * len(rows), TILE * len(versions)))
    for y, version in enumerate(shades):
        for x, row in enumerate(version):
            # A row of a table is drawn as a strip, with a band for each feature.
            tile = Image.fromarray(row.reshape(shape or (-1, 1))).resize((TILE, TILE), Image.Resampling.BOX)
            sheet.paste(tile, (x * TILE, y * TILE))
    buffer = io.BytesIO()
    sheet.save(buffer, "png", compress_level=1)
    return buffer.getvalue()
