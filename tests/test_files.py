import gzip
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import planned, table
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from lae.data.files import File
from lae.data.mnist import Mnist
from lae.data.source import Mapped
from lae.errors import LaeError

FRAME = pd.DataFrame(np.round(table(30, 4), 4), columns=["height", "weight", "age", "pulse rate"])
DIALECTS = [
    {},
    {"sep": "\t"},
    {"sep": ";"},
    {"sep": ";", "decimal": ","},
    {"sep": "\t", "decimal": ","},
    {"decimal": ","},
    {"quoting": 1},
]
HABITS = {
    "plain": lambda lines, _: lines,
    "title": lambda lines, _: ["Patients, spring 2024", "", *lines],
    "padded title": lambda lines, sep: ["Patients" + sep * lines[0].count(sep), *lines],
    "empty rows": lambda lines, _: [*lines[:5], "", "", *lines[5:], ""],
    "padded empty rows": lambda lines, sep: [*lines[:5], sep * lines[0].count(sep), *lines[5:]],
    "capitals": lambda lines, _: [line.upper() for line in lines],
}


def read(text, name="table.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return File(name, **options).read()


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("dialect", DIALECTS, ids=str)
def test_a_table_however_it_was_saved(dialect, habit):
    for header, index, windows in itertools.product([True, False], repeat=3):
        if dialect == {"decimal": ","} and habit.startswith("padded") and not header:
            continue  # the habit would count the decimal commas too
        lines = HABITS[habit](FRAME.to_csv(header=header, index=index, **dialect).splitlines(), dialect.get("sep", ","))
        source = read("\ufeff" * windows + ("\r\n" if windows else "\n").join(lines) + "\n")
        np.testing.assert_array_equal(source.values, FRAME, err_msg=str((header, index, windows)))
        assert [name.lower() for name in source.names] == list(FRAME) * header


@pytest.mark.parametrize(
    ("cells", "decimal"),
    [
        (["1,200", "−45,409.50", "7"], None),
        (["1.200", "-45.409,5", "7"], None),
        (["1\u202f200", "-45 409,5", "7"], None),
        (["1,200", "-45409.5", "7"], "point"),
        (["1.200", "-45409,5", "7"], "comma"),
    ],
)
def test_thousands_separators(cells, decimal):
    source = read("a;b\n" + "".join(f"{cell};2\n" for cell in cells), decimal=decimal)
    assert source.values[:, 0].tolist() == [1200, -45409.5, 7]


def test_a_late_quote_and_commas_in_an_excluded_column():
    frame = pd.DataFrame(table(6000, 2), columns=["a", "b"]).assign(label=["x"] * 5998 + ["Smith, J", '5" nail'])
    assert read(frame.to_csv(index=False)).labels.tolist() == frame["label"].tolist()
    np.testing.assert_array_equal(read(FRAME.assign(tags="1,2").to_csv(), exclude=("Tags",)).values, FRAME)


def test_every_format_gives_the_same_rows():
    values, labelled = FRAME.to_numpy(), FRAME.assign(Label=list("abc") * 10)
    labelled.iloc[::-1].iloc[::-1].set_axis(np.arange(30) ** 2).to_parquet("t.parquet")
    Path("t[1].TSV.gz").write_bytes(gzip.compress(labelled.to_csv(sep="\t").encode()))
    np.savez("t.npz", X=values, y=labelled["Label"].to_numpy(str))
    np.save("t.npy", np.asfortranarray(values))
    np.save("indexed.npy", np.column_stack([np.arange(30), values]))
    np.savetxt("t.txt", values)
    pd.DataFrame(values).to_csv("numbered.csv", index=False)
    for name in ("t.parquet", "t[1].TSV.gz", "t.npz", "t.npy", "indexed.npy", "t.txt", "numbered.csv"):
        source = File(name).read()
        np.testing.assert_array_equal(source.values, values, err_msg=name)
        assert name not in ("t.parquet", "t[1].TSV.gz", "t.npz") or source.labels.tolist() == labelled["Label"].tolist()


def test_ids_are_left_out_and_said_to_be():
    text = FRAME.assign(
        CustomerID=[f"c{i}" for i in range(30)], number=np.random.default_rng(0).permutation(30), paid=1.5
    ).to_csv(index=False)
    source = read(text, exclude=("AGE",), label="Paid")
    assert source.names == ("height", "weight", "pulse rate")
    assert (
        "Label: paid. Left out: age (excluded), CustomerID (looks like a row index or an id), number ("
        in source.notes[-1]
    )
    assert "number" in read(text, keep=("number",)).names


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n3,\n5,6\n", "row 2, column 'b' is empty"),
        ("a,b\n1,2\n3,4\n5,inf\n", "row 3, column 'b' holds 'inf'"),
        ("a,b\n1,2\nn/a,4\n5,6\n", "row 2, column 'a' holds 'n/a'"),
        ("a;b\n1,5;2\n1.200;4\n5;6\n", "row 2, column 'a' holds '1.200'"),
        ('a,b\n"1,200",2\n"3,400",4\n', "decimals or thousands"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "columns"),
        ("1,2\n3,4\n5,6,7\n8,9,1\n2,3,4\n", "columns"),
        (",".join(map(str, range(2001, 2011))) + "\n" + "3,1,4,1,5,9,2,6,5,3\n" * 4, "dataset.header"),
        ("0,1,2\n" + "3,1,4\n" * 4, "dataset.header"),
        ("400,410,420\n" + "0.3,0.1,0.4\n" * 4, "dataset.header"),
        ("a,b\n" + "1.5,2\n" * 12 + "18,24\n", "row 13, the last, is the total"),
        ("b,c\nred,May\nblue,June\n", r"no feature is left.*b \(text\), c \(text\)"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
        ("größe,b\n1,2\n".encode("latin1"), "UTF-8"),
        (bytes(range(256)) * 4, "UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_the_place(text, words):
    with pytest.raises(LaeError, match=f"table.csv: .*{words}"):
        read(text)


def test_a_column_that_rules_the_variance_is_named_and_a_clock_is_left_out():
    FRAME.assign(age=FRAME["age"] * 1e3, time=np.arange(30) * 60).to_csv("t.csv", index=False)
    data = planned("dataset=file dataset.path=t.csv")[0].data
    assert "'age' holds 100% of the variance" in "".join(data.warnings)
    assert "time (looks like" in "".join(data.notes)


def test_bad_arrays():
    values = table()
    values[6, 2] = np.nan
    np.save("nan.npy", values)
    np.save("flat.npy", values[0])
    Path("cut.npy").write_bytes(Path("nan.npy").read_bytes()[:500])
    for name, words in {
        "nan.npy": "row 7, column '2' holds nan",
        "flat.npy": "shaped",
        "cut.npy": "cut.npy",
        "no.npy": "no such",
    }.items():
        with pytest.raises(LaeError, match=words):
            File(name).read()


def test_a_folder_of_images():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 5, 6, 3), np.uint8)
    for image, name in zip(pixels, ["cat/a.png", "cat/b.PNG", "dog/a.bmp", "dog/b.png"], strict=True):
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path("images", name))
    Path("images/cat/.ipynb_checkpoints").mkdir()
    Image.fromarray(pixels[0]).save("images/cat/.ipynb_checkpoints/a.png")
    source = File("images").read()
    assert np.array_equal(source.values.reshape(4, *source.image_shape), pixels)
    assert source.labels.tolist() == ["cat", "cat", "dog", "dog"]
    Image.new("RGB", (9, 9)).save("images/dog/c.png")
    with pytest.raises(LaeError, match=r"dog/c\.png is 9×9"):
        File("images").read()


def test_a_kaggle_style_table_has_scikit_learns_eigenvalues():
    digits = Mnist("MNIST").read_subset()
    frame = pd.DataFrame(digits.values[:3000]).add_prefix("pixel")
    pd.concat([pd.Series(digits.labels[:3000], name="label"), frame], axis=1).to_csv("train.csv", index=False)
    data = planned("dataset=file dataset.path=train.csv preprocess=standardize k=2")[0].data
    rows = StandardScaler().fit_transform(train_test_split(frame.to_numpy(float), test_size=0.2, random_state=42)[0])
    expected = PCA(50, svd_solver="full").fit(rows).explained_variance_ * (1 - 1 / len(rows))
    np.testing.assert_allclose(data.pca.eigenvalues[:50], expected, rtol=1e-10)
    assert len(set(data.train.labels)) == 10


def assert_same_source(taken, saved):
    assert (taken.values.dtype.str, taken.values.shape) == (saved.values.dtype.str, saved.values.shape)
    assert taken.values.tobytes() == saved.values.tobytes()
    np.testing.assert_array_equal(taken.labels, saved.labels, strict=True)
    for field in ("names", "image_shape", "full_scale", "notes"):
        assert getattr(taken, field) == getattr(saved, field), field


ARRAYS = {
    "plain": table(),
    "lists": table().tolist(),
    "strided float32": table().astype("f4")[::2, ::2],
    "column-major and big-endian": np.asfortranarray(table(), ">f8"),
    "with an index": np.column_stack([np.arange(300), table()]),
    "images": np.random.default_rng(0).integers(0, 256, (20, 5, 6, 1), np.uint8),
}


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("large", [False, True])
def test_an_array_in_memory_is_copied_and_taken_as_its_file_is_read(kind, large, monkeypatch):
    if large:
        monkeypatch.setattr("lae.data.arrays.IN_MEMORY_BYTES", 100)
        monkeypatch.setattr("lae.data.source.IN_MEMORY_BYTES", 100)
    np.save("t.npy", ARRAYS[kind])
    for file in (File("t.npy"), File("t.npy", label="1", exclude=("2",))):
        taken = file.take(ARRAYS[kind])
        assert_same_source(taken, file.read())
        assert isinstance(taken.storage, Mapped) == large
        assert not np.shares_memory(taken.values, ARRAYS[kind])


def test_a_frame_is_taken_as_its_parquet_file_is_read():
    frame = FRAME.assign(id=range(30), visits=[3, 1] * 15, smokes=[True, False] * 15, day=pd.Timestamp("2024-05-01"))
    frame = frame.assign(Label=pd.Categorical(list("abc") * 10)).set_axis(np.arange(30) ** 2)
    frame.to_parquet("t.parquet", index=False)
    file = File("t.parquet", exclude=("day",))
    assert_same_source(file.take(frame), file.read())
    unnamed = File("<frame>").take(pd.DataFrame(table()))
    assert unnamed.names == ()
    np.testing.assert_array_equal(unnamed.values, table())


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([[1.0, 2.0], [3.0, np.nan]], "row 2, column '1' holds nan"),
        ([[1, 2], [3]], "expected an array or a DataFrame"),
        ([1, 2, 3], r"shaped \(3,\)"),
        (np.ma.masked_less(table(), 0), "masked"),
        (pd.DataFrame({"a": [1.0, np.nan], "b": [1, 2]}), "row 2, column 'a' is empty"),
        (pd.DataFrame({"a": [1.5, "n/a"], "b": [1, 2]}), "row 2, column 'a' holds 'n/a'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column is named 'a'"),
        (FRAME[:0], "no rows"),
        (pd.DataFrame(), "no rows"),
    ],
)
def test_bad_rows_in_memory_are_refused_with_the_place(rows, words):
    with pytest.raises(LaeError, match=f"<rows>: .*{words}"):
        File("<rows>").take(rows)


def test_a_missing_cell_or_a_nameless_column_that_comes_late_in_a_large_file():
    rows = np.random.default_rng(0).normal(size=(100_000, 10))
    text = pd.DataFrame(rows).add_prefix("x").to_csv(index=False, float_format="%.6f")
    assert len(read(text + "nan" + ",1.5" * 9, missing="drop").values) == len(rows)
    late = read(text.replace("\n", ",\n") + "1.5," * 10 + "7")
    assert "Skipped 1 column with no name" in " ".join(late.notes)


def test_an_unknown_encoding_is_named():
    with pytest.raises(LaeError, match="no text encoding 'nope'"):
        read("a,b\n1,2\n", encoding="nope")
