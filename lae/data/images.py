"""A folder of images, with a row for each."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from lae.data.source import Source, collect
from lae.errors import LaeError

IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
TIFF_BITS = 258  # the tag BitsPerSample


def read_images(folder: Path) -> Source:
    """Read a row from each image, in the order of their paths. The subfolder that holds an image is its label."""
    images = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    paths = sorted(path for path in images if not any(part.startswith(".") for part in path.parts))
    if not paths:
        raise LaeError(f"the folder holds no Parquet files and no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    mode = "L" if all(_is_grey(folder, path) for path in paths) else "RGB"
    shape = _pixels(folder, paths[0], mode).shape

    def rows() -> Iterator[np.ndarray]:
        for path in paths:
            pixels = _pixels(folder, path, mode)
            if pixels.shape != shape:
                sizes = f"{paths[0]} is {shape[1]}×{shape[0]} and {path} is {pixels.shape[1]}×{pixels.shape[0]}"
                raise LaeError(f"the images must have one size, but {sizes}")
            yield pixels.reshape(1, -1)

    labels = np.array([path.parent.as_posix() for path in paths])
    classes = len(set(labels))
    label_note = f"Label: {classes} subfolders." if classes > 1 else "Label: none."
    return Source(
        collect(rows()),
        labels if classes > 1 else None,
        image_shape=shape,
        full_scale=255.0,
        notes=(label_note,),
        row_names=tuple(path.as_posix() for path in paths),
    )


@contextlib.contextmanager
def _opened(folder: Path, path: Path) -> Iterator[Image.Image]:
    """Open an image, and refuse one of which Pillow would give only a part."""
    try:
        with Image.open(folder / path) as image:
            if _is_deep(image):
                raise LaeError(f"{path} has more than 8 bits a channel: save the images as one .npy array")
            pages = getattr(image, "n_frames", 1)
            if pages > 1 and image.format != "MPO":  # a camera's JPEG, with a preview
                raise LaeError(f"{path} has {pages:,} pages: save each as an image, or all as one .npy array")
            yield image
    except OSError as error:
        raise LaeError(f"{path}: {error}") from error


def _is_deep(image: Any) -> bool:
    """Colours of 16 bits open as RGB, and only the file's own description shows them."""
    if image.format == "TIFF":
        return max(image.tag_v2.get(TIFF_BITS, (1,))) > 8
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0][0].startswith("ppm"):
        return image.tile[0][3][1] > 255
    return image.mode.startswith(("I", "F")) or (image.format == "PNG" and ";16" in image.tile[0][3])


def _is_grey(folder: Path, path: Path) -> bool:
    with _opened(folder, path) as image:
        if image.mode in ("P", "PA"):
            return not np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=2).any()
        return Image.getmodebase(image.mode) == "L"


def _pixels(folder: Path, path: Path, mode: str) -> np.ndarray:
    """The image as it is shown: upright, and only if no background shows through it."""
    with _opened(folder, path) as image:
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data:
            upright = upright.convert("RGBA")
            if np.asarray(upright)[..., 3].min() < 255:
                raise LaeError(f"{path} is partly transparent: save it on a background, or all as one .npy array")
        return np.asarray(upright.convert(mode))
