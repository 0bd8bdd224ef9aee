"""A folder of images, with a row for each."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lae.data.source import Source, collect
from lae.errors import LaeError

IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def read_images(folder: Path) -> Source:
    """Read a row from each image, in the order of their paths. The subfolder that holds an image is its label."""
    from PIL import ExifTags, Image, ImageOps

    images = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    paths = sorted(path for path in images if not any(part.startswith(".") for part in path.parts))
    if not paths:
        raise LaeError(f"the folder holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    sizes = {}  # (width, height) to an image that has it
    modes = set()
    for path in paths:
        with Image.open(folder / path) as image:
            if image.mode.startswith(("I", "F")):
                raise LaeError(f"{path} has more than 8 bits a channel: save the images as one .npy array")
            turned = image.getexif().get(ExifTags.Base.Orientation, 1) > 4  # by a quarter
            sizes[image.size[::-1] if turned else image.size] = path
            modes.add(Image.getmodebase(image.mode))
    if len(sizes) > 1:
        examples = " and ".join(f"{path} is {width}×{height}" for (width, height), path in list(sizes.items())[:2])
        raise LaeError(f"the images must have one size, but {examples}")
    [(width, height)] = sizes
    grey = modes == {"L"}

    def rows() -> Iterator[np.ndarray]:
        for path in paths:
            try:
                with Image.open(folder / path) as image:
                    yield np.asarray(ImageOps.exif_transpose(image).convert("L" if grey else "RGB")).reshape(1, -1)
            except OSError as error:
                raise LaeError(f"{path}: {error}") from error

    labels = np.array([path.parent.as_posix() for path in paths])
    classes = len(set(labels))
    label_note = f"Label: {classes} subfolders." if classes > 1 else "Label: none."
    return Source(
        collect(rows()),
        labels if classes > 1 else None,
        image_shape=(height, width) if grey else (height, width, 3),
        full_scale=255.0,
        notes=(label_note,),
        row_names=tuple(path.as_posix() for path in paths),
    )
