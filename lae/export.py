"""A trained run as an MLflow model that gives the run's codes, holds no pickle and does not need lae."""

import contextlib
import io
import json
import logging
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lae import output
from lae.checkpoint import Arrays, to_npz
from lae.disk import scratch_folder
from lae.engine import models
from lae.engine.codec import call, precision
from lae.engine.randomness import seeded
from lae.errors import LaeError, cause
from lae.tracking import model_folder
from lae.trained import TrainedRun


def export(run: TrainedRun, folder: Path, facts: dict[str, Any]) -> None:
    """Write the model to `folder`, in place of whatever is there. `facts` are added to its metadata."""
    arrays = run.preprocessing
    packages = ["numpy", "pandas"]
    with scratch_folder() as scratch:
        files = {"arrays": scratch / "arrays.npz"}
        if type(run.module) is models.Linear:  # a subclass may encode in another way
            arrays |= _linear_encoder(run.module)
        else:
            files["program"] = scratch / "encoder.pt2"
            files["program"].write_bytes(_program(run))
            packages.append("torch")
        files["arrays"].write_bytes(to_npz(arrays))
        signature = model_folder.signature(run.feature_names, run.features, run.config["k"])
        with output.drafted_folder(folder) as draft:
            model_folder.save(draft, files, signature, packages, facts)


def _linear_encoder(model: models.Linear) -> Arrays:
    encoder = model.encoder.detach().numpy()
    bias = np.zeros(len(encoder)) if model.code_bias is None else model.code_bias.detach().numpy()
    return {"encoder": encoder, "bias": bias}


class _Encoder(torch.nn.Module):
    """A model's `encode`, from float64 to float64, as the `forward` that `torch.export` traces."""

    def __init__(self, model: models.Autoencoder) -> None:
        super().__init__()
        self.model = model
        self.dtype = precision(model)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.model.encode(rows.to(self.dtype, copy=True)).double()


def _program(run: TrainedRun) -> bytes:
    """The run's encoder for any number of rows, as an archive of `torch.export` that has been tried."""
    rows = np.random.default_rng(0).normal(size=(100, run.features))
    archive = io.BytesIO()
    try:
        with _quietly():
            example = (torch.tensor(rows[:5]),)
            program = torch.export.export(_Encoder(run.module), example, dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
            program.example_inputs = None  # they would be pickled
            torch.export.save(program, archive)
            _require_no_pickle(archive)
            _require_same_codes(archive, run.module, rows)
    except Exception as error:  # tracing runs the user's code
        raise LaeError(
            f"{run.config['architecture']['_target_']} cannot be exported: {cause(error)}\n"
            "torch.export needs an encode(x) of PyTorch operations on plain tensors, whose path depends neither on "
            "the values nor on the number of rows. `python -m lae.apply encode` has no such limit."
        ) from error
    return archive.getvalue()


def _require_no_pickle(archive: io.BytesIO) -> None:
    """PyTorch pickles what is not a plain tensor, and marks it in the archive's lists of weights and constants."""
    with zipfile.ZipFile(archive) as members:
        for member in members.namelist():
            if member.endswith("_config.json"):
                for name, entry in json.loads(members.read(member))["config"].items():
                    if entry["use_pickle"]:
                        raise LaeError(f"{name.removeprefix('model.')} could be saved only as a pickle")
            elif member.endswith((".pt", ".pkl")) and members.read(member):
                raise LaeError(f"this version of PyTorch would save {member} as a pickle")


def _require_same_codes(archive: io.BytesIO, model: models.Autoencoder, rows: np.ndarray) -> None:
    """Tracing turns what it cannot see, such as a number drawn with NumPy, into a constant."""
    archive.seek(0)
    program = torch.export.load(archive).module()
    for batch in (rows[:1], rows):
        with seeded(0), torch.no_grad():
            codes = program(torch.tensor(batch)).numpy()
        with seeded(0):
            expected = call(model, "encode", batch)
        if codes.shape != expected.shape or not np.allclose(codes, expected, rtol=1e-6, atol=1e-6):
            raise LaeError("the traced encoder gives other codes than the module")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hide what `torch.export` says to programmers: warnings, logged tracebacks and the graph of a failed trace."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
