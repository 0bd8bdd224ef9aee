import functools
import gzip
import http.server
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import dataset, needs_mnist, planned, table
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from lae.data import mnist, source
from lae.data.splits import Split
from lae.errors import LaeError


@pytest.mark.parametrize(
    ("split", "published"),
    [
        ("subset10k", [0.03811627, 0.01734135, 0.00937902, 0.00436741]),
        pytest.param("full70k", [0.03768843, 0.01717632, 0.00927571, 0.00428801], marks=needs_mnist),
    ],
)
def test_pca_errors_are_the_published_ones(split, published):
    runs = planned(f"split={split} k=8,32,64,128")
    assert [run.data.pca_error("test", run.spec.k) for run in runs] == pytest.approx(published, abs=1e-8)


@needs_mnist
def test_the_official_spectrum_the_bundle_and_the_uncentred_gap():
    from lae.geometry import principal_angles

    pca = planned("split=official")[0].data.pca
    assert pca.rank == 712
    assert pca.eigenvalues[[0, 1, 9]] == pytest.approx([5.116787728, 3.741328479, 1.242729376], abs=1e-9)
    reader = mnist.Mnist("MNIST", os.environ["LAE_DATA_DIR"])
    assert np.array_equal(mnist.choose_subset(reader.read()).values, reader.read_subset().values)
    data = planned("split=full70k preprocess=none")[0].data
    gap = np.degrees(principal_angles(data.uncentred_pca.axes[:, :8], data.pca.axes[:, :8]))
    assert [gap.mean(), gap.max()] == pytest.approx([7.63, 48.87], abs=0.005)


@given(st.lists(st.integers(4, 40), min_size=2, max_size=6), st.integers(0, 99), st.sampled_from([0.2, 0.25, 0.5]))
def test_splits_are_scikit_learns(sizes, seed, fraction):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), np.add(sizes, 4)))
    rows = source.Source(np.zeros((len(labels), 1)), labels)
    for method, stratify in (("stratified", labels), ("random", None)):
        theirs = train_test_split(np.arange(len(labels)), test_size=fraction, random_state=seed, stratify=stratify)
        assert list(map(list, Split(method, False, fraction, seed).cut(rows))) == list(map(list, theirs))


@pytest.mark.parametrize("shape", [(200, 12), (30, 90)], ids=["tall", "wide"])
@pytest.mark.parametrize("preprocess", ["center", "none", "standardize"])
def test_pca_against_scikit_learn(shape, preprocess):
    values = table(*shape)
    values[:, 3] = 7
    data = planned(f"{dataset(values)} k=4 preprocess={preprocess}")[0].data
    train, test = train_test_split(values, test_size=0.2, random_state=42)
    if preprocess == "standardize":
        train, test = map(StandardScaler().fit(train).transform, (train, test))
    oracle = PCA(4, svd_solver="full").fit(train)
    assert bool(data.moments) == (shape[0] > shape[1])
    np.testing.assert_allclose(
        data.pca.eigenvalues[:4] * data.unit**2, oracle.explained_variance_ * (1 - 1 / len(train))
    )
    np.testing.assert_allclose(data.pca.axes[:, :4], oracle.components_.T, atol=1e-10)
    errors = [np.mean((rows - oracle.inverse_transform(oracle.transform(rows))) ** 2) for rows in (train, test)]
    assert [data.pca_error(part, 4) for part in ("train", "test")] == pytest.approx(errors, rel=1e-10)


@pytest.mark.parametrize(("offset", "scale"), [(2.0**30, 1), (0, 2.0**-40), (0, 2.0**40)])
def test_an_offset_or_a_scale_costs_no_precision(offset, scale):
    values = np.round(table() * 1024) / 1024
    plain, moved = (
        planned(dataset(own, f"{i}.npy"))[0].data for i, own in enumerate((values, values * scale + offset))
    )
    np.testing.assert_allclose(moved.pca.eigenvalues * (moved.unit / scale) ** 2, plain.pca.eigenvalues, rtol=1e-11)
    np.testing.assert_allclose(moved.train.take(dtype="float32") * moved.unit / scale, plain.train.take(), atol=1e-6)


def test_standardize_names_the_features_that_blow_up():
    [note] = planned("preprocess=standardize")[0].data.warnings
    assert "(1,7" in note


def test_large_input_spills_to_a_file_that_travels_as_its_path(monkeypatch):
    monkeypatch.setattr(source, "IN_MEMORY_BYTES", 1000)
    values = table()
    mapped = source.collect(np.array_split(values, 30))
    assert len(pickle.dumps(mapped)) < 1000
    assert np.array_equal(pickle.loads(pickle.dumps(mapped)).array, values)
    del mapped
    assert not list(Path(".cache/lae").iterdir())


def test_work_that_cannot_fit_is_refused_with_its_size():
    from lae.data.dataset import prepare
    from lae.data.rows import Preprocess

    huge = source.Source(np.broadcast_to(np.uint8(0), (100_000, 100_000)))
    with pytest.raises(LaeError, match=r"80,000 rows by 100,000 features needs [\d,]+ GB"):
        prepare(huge, Split("random", False, 0.2, 0), Preprocess(True, False), (1 / 16, 4), 2)


def write_archives(folder):
    folder.mkdir(parents=True)
    for name, header in mnist.HEADERS.items():
        content = np.array(header, ">i4").tobytes() + bytes(int(np.prod(header[1:])))
        (folder / f"{name}.gz").write_bytes(gzip.compress(content, 1))


@pytest.mark.parametrize("damage", [lambda _: b"<html>403</html>", lambda content: content[:5000]])
def test_a_damaged_file_is_named(folder, damage):
    write_archives(folder / "KMNIST/raw")
    path = folder / "KMNIST/raw/train-images-idx3-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(LaeError, match=r"train-images-idx3-ubyte.gz is damaged.*Delete it"):
        mnist.Mnist("KMNIST", str(folder)).read()


def test_other_data_under_mnists_name_is_refused(folder):
    write_archives(folder / "MNIST/raw")
    with pytest.raises(LaeError, match="checksum"):
        mnist.Mnist("MNIST", str(folder)).read()


def test_download_fails_clearly_then_succeeds(folder, monkeypatch):
    from torchvision.datasets import KMNIST

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder / "mirror")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(KMNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        monkeypatch.setattr(KMNIST, "resources", [(name, None) for name, _ in KMNIST.resources])
        reader = mnist.Mnist("KMNIST", str(folder / "root"))
        with pytest.raises(LaeError, match=r"train-images-idx3-ubyte.gz is missing.*LAE_DATA_DIR"):
            reader.read()
        assert not list(reader.raw.iterdir())
        write_archives(folder / "mirror")
        assert reader.read().values.shape == (70_000, 784)
        server.shutdown()
