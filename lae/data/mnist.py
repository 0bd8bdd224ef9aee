"""MNIST and the datasets that share its format, in torchvision's folder layout."""

import contextlib
import gzip
import hashlib
import io
import socket
import tempfile
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
from platformdirs import user_cache_path
lazy import torchvision
lazy from filelock import FileLock

from lae.data.source import Source
from lae.errors import LaeError, cause

BUNDLED_SUBSET = Path(__file__).with_name("mnist_subset10k.npz")
# Each file's IDX header: a magic number, then its dimensions.
HEADERS = {
    "train-images-idx3-ubyte": (2051, 60_000, 28, 28),
    "t10k-images-idx3-ubyte": (2051, 10_000, 28, 28),
    "train-labels-idx1-ubyte": (2049, 60_000),
    "t10k-labels-idx1-ubyte": (2049, 10_000),
}
MNIST_MD5 = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}


def _digits(pixels: np.ndarray, labels: np.ndarray) -> Source:
    return Source(pixels.reshape(-1, 784), labels, image_shape=(28, 28), full_scale=255.0)


@dataclass(frozen=True)
class Mnist:
    """The options `dataset=mnist`, `fashion_mnist` and `kmnist`. Missing files are downloaded."""

    folder: Literal["MNIST", "FashionMNIST", "KMNIST"]  # also the name of torchvision's class
    root: str | None = field(default=None, metadata={"identity": False})

    @property
    def raw(self) -> Path:
        return Path(self.root or user_cache_path("lae")).expanduser() / self.folder / "raw"

    def read(self) -> Source:
        """The 60,000 training images, then the 10,000 test images."""
        if not all(map(self._find, HEADERS)):
            self._download()
        train_pixels, test_pixels, train_labels, test_labels = map(self._read_idx, HEADERS)
        pixels = np.concatenate([train_pixels, test_pixels])
        labels = np.concatenate([train_labels, test_labels])
        return replace(_digits(pixels, labels), official_train_rows=60_000)

    def read_subset(self) -> Source:
        """The study's 10,000 rows. Those of MNIST ship with the package, and need no download."""
        if self.folder == "MNIST":
            with np.load(BUNDLED_SUBSET) as bundle:
                return _digits(bundle["pixels"], bundle["labels"])
        return choose_subset(self.read())

    def _find(self, name: str) -> Path | None:
        return next((path for path in (self.raw / name, self.raw / f"{name}.gz") if path.exists()), None)

    def _read_idx(self, name: str) -> np.ndarray:
        """The bytes after a file's header, once the file has proved whole."""
        path = self._find(name) or self.raw / name
        header = HEADERS[name]
        try:
            content = gzip.decompress(path.read_bytes()) if path.suffix else path.read_bytes()
            if not content.startswith(np.array(header, ">i4").tobytes()):
                raise ValueError("it is not the expected IDX file")
            if len(content) != 4 * len(header) + np.prod(header[1:]):
                raise ValueError("it has the wrong length")
            if self.folder == "MNIST" and hashlib.md5(content, usedforsecurity=False).hexdigest() != MNIST_MD5[name]:
                raise ValueError("its checksum is not the official one")
        except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
            raise LaeError(f"{path} is damaged ({error}). Delete it, and the next run downloads it again.") from error
        return np.frombuffer(content, np.uint8, offset=4 * len(header))

    def _download(self) -> None:
        self.raw.mkdir(parents=True, exist_ok=True)
        with FileLock(self.raw.parent / "download.lock"), tempfile.TemporaryDirectory(dir=self.raw.parent) as staging:
            missing = [name for name in HEADERS if not self._find(name)]
            if not missing:
                return
            previous_timeout = socket.getdefaulttimeout()
            socket.setdefaulttimeout(10)  # torchvision would wait for a silent mirror for ever
            try:
                with contextlib.redirect_stderr(io.StringIO()):
                    getattr(torchvision.datasets, self.folder)(staging, download=True)
            except (RuntimeError, OSError) as error:
                raise LaeError(
                    f"{self.raw / missing[0]}.gz is missing, and the download failed ({cause(error).rstrip(':')}). "
                    f"Put {self.folder}'s four files in that folder, or set dataset.root or LAE_DATA_DIR "
                    f"to the folder that holds {self.folder}/raw."
                ) from error
            finally:
                socket.setdefaulttimeout(previous_timeout)
            for name in missing:
                Path(staging, self.folder, "raw", name).rename(self.raw / name)


def choose_subset(whole: Source) -> Source:
    """Draw the study's 10,000 rows from all 70,000, the same ones each time."""
    assert whole.labels is not None
    chosen = np.random.default_rng(42).choice(70_000, 10_000, replace=False)
    return _digits(whole.values[chosen], whole.labels[chosen])
