"""A run's small picture of some rows, with their reconstructions by the model and by PCA."""

import functools
import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lae.data.dataset import Dataset
from lae.engine.codec import Codec

# In pixels.
TILE = 56
MARGIN = 48  # for the labels
PROFILE_WIDTH = 2 * TILE

SPREAD_ROWS = 100  # that give each feature of a table its scale
LIGHT, DARK = 185, 0  # shades


def reconstructions(data: Dataset, model: Codec, pca: Codec) -> bytes:
    """A PNG file. It shows ten images, or five rows of a table as lines over the features."""
    shape = data.shown.source.image_shape
    rows = data.shown.take(slice(10 if shape else 5))
    versions = np.array([rows, *(codec.decode(codec.encode(rows)) for codec in (model, pca))])
    if shape:
        sheet = _images(data.shown.scaling.undo(versions), shape)
    else:
        sample = data.train.take(slice(SPREAD_ROWS))
        spread = sample.std(axis=0)
        sheet = _profiles((versions - sample.mean(axis=0)) / np.where(spread > 0, spread, 1))
    buffer = io.BytesIO()
    sheet.save(buffer, "png", compress_level=1)
    return buffer.getvalue()


@functools.cache
def _labelled(labels: tuple[str, ...], caption: str) -> Image.Image:
    """An empty sheet, with a label at the left of each line of tiles."""
    font = ImageFont.load_default(13)
    sheet = Image.new("L", (MARGIN + 10 * TILE, 3 * TILE), "white")
    pen = ImageDraw.Draw(sheet)
    height = (sheet.height - (24 if caption else 0)) / len(labels)
    for place, label in enumerate(labels):
        pen.text((4, (place + 0.5) * height), label, DARK, font, anchor="lm")
    pen.text((MARGIN, sheet.height - 12), caption, DARK, font, anchor="lm")
    return sheet


def _images(versions: np.ndarray, shape: tuple[int, ...]) -> Image.Image:
    low, high = versions[0].min(), versions[0].max()
    shades = np.round(255 * np.clip((versions - low) / ((high - low) or 1), 0, 1)).astype(np.uint8)
    sheet = _labelled(("data", "model", "PCA"), "").convert("RGB" if len(shape) == 3 else "L")
    for y, version in enumerate(shades):
        for x, row in enumerate(version):
            tile = Image.fromarray(row.reshape(shape)).resize((TILE, TILE), Image.Resampling.BOX)
            sheet.paste(tile, (MARGIN + x * TILE, y * TILE))
    return sheet


def _profiles(versions: np.ndarray) -> Image.Image:
    """`versions` is shaped (3, rows, features), with each feature standardised."""
    caption = "Grey: a row, from its first feature to its last, each standardised. Black: its reconstruction."
    sheet = _labelled(("model", "PCA"), caption).copy()
    pen = ImageDraw.Draw(sheet)
    height = 72
    features = versions.shape[2]
    shown = versions[:, :, np.linspace(0, features - 1, min(features, PROFILE_WIDTH // 2)).round().astype(int)]
    rises = np.clip(shown / (np.abs(shown[0]).max() or 1), -1.1, 1.1) * 0.42 * height
    across = MARGIN + np.linspace(8, PROFILE_WIDTH - 8, shown.shape[2])
    for line, version in enumerate(rises[1:]):
        for place, (row, rebuilt) in enumerate(zip(rises[0], version, strict=True)):
            for values, shade, width in ((row, LIGHT, 4), (rebuilt, DARK, 1)):
                points = np.column_stack([across + place * PROFILE_WIDTH, (line + 0.5) * height - values])
                pen.line(np.repeat(points, 2, axis=0).ravel().tolist(), shade, width)
    return sheet
