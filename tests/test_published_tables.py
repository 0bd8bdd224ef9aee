"""The kinds of file that people publish: each gives the clean table's numbers, or one question with its answer."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from helpers import cli, planned, table
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lae.data.files import File
from lae.data.questions import OpenQuestions
from lae.errors import LaeError

CLEAN = pd.DataFrame(np.round(table(24, 3), 3), columns=["length", "mass", "slope"])
CLASSES = [0, 1, 2] * 8
NAMES = [f"plot {number}" for number in range(24)]
SPECTRA = pd.DataFrame(np.round(table(24, 12), 3))


def save(content, name="t.csv"):
    Path(name).write_text(content if isinstance(content, str) else content.to_csv(index=False))
    return name


def asked(name, **options):
    """The answers that the refusal offers, and the rows that they give."""
    with pytest.raises(OpenQuestions) as refusal:
        File(name, **options).read()
    return refusal.value.settings, File(name, **options | refusal.value.settings).read()


def savetxt():
    np.savetxt("t.txt", CLEAN, header=" ".join(CLEAN))
    return "t.txt"


def below_the_header(row):
    header, _, body = CLEAN.to_csv(index=False).partition("\n")
    return save(f"{header}\n{row}\n{body}")


def around(above, text, below=""):
    return save(f"{above}\n{text}\n{below}")


def ruled():
    header, _, body = CLEAN.to_string(index=False).partition("\n")
    return around(f"TABLE 1\n======\n{header}\n-------", body, "------\nThe plots were first measured in 1998 by us.\n")


def with_towns(*lines_below_the_header):
    header, *rows = CLEAN.set_axis(["Ulm", "Bad Ems", "Frankfurt am Main"] * 8).to_string(col_space=10).split("\n")
    return "\n".join([header, *lines_below_the_header, *rows])


def workbook():
    CLEAN.to_excel("t.xlsx", startrow=2, startcol=1, index=False)
    return "t.xlsx"


def parquet_folder():
    Path("parts").mkdir()
    for number in range(12):  # part-10 sorts before part-2 as text
        CLEAN[2 * number : 2 * number + 2].to_parquet(f"parts/part-{number}.parquet", index=False)
    Path("parts/_SUCCESS").touch()
    return "parts"


def named_index():
    CLEAN.set_axis(pd.Index(np.arange(24) ** 2 + 0.5, name="station")).to_parquet("t.parquet")
    return "t.parquet"


AS_CLEAN = {
    "aligned": lambda: save(CLEAN.to_string(index=False), "t.data"),
    "savetxt": savetxt,
    "a doubled tab": lambda: save(
        CLEAN.to_csv(index=False, sep="\t").replace(f"\t{CLEAN['mass'][9]}", f"\t\t{CLEAN['mass'][9]}"), "t.txt"
    ),
    "R's write.table": lambda: save(CLEAN.set_axis(NAMES).to_csv(sep=" ", quoting=2, index_label=False), "t.txt"),
    "a class named labels": lambda: save(CLEAN.assign(labels=CLASSES)),
    "text": lambda: save(CLEAN.assign(kind=list("ab") * 12, remarks=[f"{name}, wet" for name in NAMES], site="Ulm")),
    "units": lambda: below_the_header("cm,kg,%"),
    "a workbook": workbook,
    "scattered notes": lambda: around(
        "We,,\nwrite,notes,\nall,,over", CLEAN.to_csv(index=False), "Source: us,,\n,and,"
    ),
    "rules and footnotes": ruled,
    "a year in a title": lambda: around("in 1982 or\nso it says here\n<1960 Q1 x>", CLEAN.to_string(index=False)),
    "aligned names with spaces": lambda: save(
        CLEAN.assign(town=["Ulm", "Bad Ems", "Frankfurt am Main"] * 8).to_string(index=False)
    ),
    "padded text with numbers": lambda: save(
        CLEAN.assign(age=["< 12 years", "12-15 years"] * 12).to_string(index=False, col_space=14)
    ),
    "a title with a word for each column": lambda: around("Plots by the river", with_towns()),
    "a title and a footnote with numbers": lambda: around("Table 1. Plots in 1973", with_towns(), "Source: us, 1974."),
    "aligned units": lambda: save(with_towns(f"{'(cm)':>28}{'(kg)':>11}{'(%)':>11}")),
    "a header without padding": lambda: around(
        " ".join(CLEAN), CLEAN.to_string(header=False, index=False, col_space=9)
    ),
    "a subheading": lambda: save(with_towns("North")),
    "statistics below": lambda: save(pd.concat([CLEAN.set_axis(NAMES), CLEAN.agg(["mean", "std"])]).to_csv()),
    "a Parquet folder": parquet_folder,
    "a named index": named_index,
}


@pytest.mark.parametrize("kind", AS_CLEAN)
def test_it_is_read_as_the_clean_table(kind):
    source = File(AS_CLEAN[kind]()).read()
    np.testing.assert_array_equal(source.values, CLEAN)
    assert source.names == tuple(CLEAN)


@given(st.integers(0, 10**6), st.sampled_from([None, 14]), st.sampled_from(["", "Results", "Table 1. Those of 2019\n"]))
def test_any_table_that_pandas_prints_keeps_its_rows(seed, col_space, title):
    rng = np.random.default_rng(seed)
    numbers = pd.DataFrame(
        np.round(rng.standard_t(2, (30, 5)) * 10.0 ** rng.integers(0, 4, 5), 2), columns=list("abcde")
    )
    towns = rng.choice(["Ulm", "Bad Ems", "Frankfurt am Main"], 30)
    text = pd.DataFrame({"town": towns}).join(numbers).to_string(index=False, col_space=col_space)
    source = File(around(title, text, "Source: our own work, 2020.")).read()
    np.testing.assert_array_equal(source.values, numbers)
    assert (source.names, source.labels.tolist()) == (tuple(numbers), towns.tolist())


def test_text_is_the_label_or_the_row_names_or_is_left_out():
    frame = CLEAN.assign(site="Ulm", kind=list("ab") * 12, remarks=["dry", *NAMES[1:]]).set_axis(NAMES)
    source = File(save(frame.to_csv(index_label="name"))).read()
    assert source.labels.tolist() == list("ab") * 12
    assert (source.row_names_title, list(source.row_names)) == ("name", NAMES)
    assert "site (text), remarks (text)" in source.notes[-1]


def test_south_dakota_is_no_standard_deviation():
    assert len(File(save(CLEAN.set_axis([*NAMES[:-1], "SD"]).to_csv())).read().values) == 24
    assert len(File(save(CLEAN.set_axis([*NAMES[:-2], "Mean", "SD"]).to_csv())).read().values) == 22


def test_a_repeated_name_is_numbered_and_a_sorted_feature_stays():
    assert File(save("sst,anom,wind,anom\n1.5,2,3,4\n2.5,1,3,5\n")).read().names == ("sst", "anom", "wind", "anom.1")
    prices = np.sort(np.random.default_rng(0).choice(5000, 24, replace=False))
    assert File(save(pd.DataFrame({"price": prices}).join(CLEAN))).read().names == ("price", *CLEAN)


@pytest.mark.parametrize(("row", "column"), [(0, "length"), (23, "length"), (23, "slope"), (9, "mass")])
def test_a_blank_in_aligned_text_is_a_missing_cell_of_its_own_column(row, column):
    frame = CLEAN.set_axis([f"New South Wales {letter}" for letter in "abcdefghijklmnopqrstuvwx"])
    frame.loc[frame.index[row], column] = np.nan
    with pytest.raises(OpenQuestions, match=f"row {row + 1}, column '{column}' is empty"):
        File(save(frame.to_string(na_rep="", col_space=9))).read()
    np.testing.assert_array_equal(File("t.csv", missing="drop").read().values, frame.dropna())


def test_years_as_a_header_or_an_index_and_a_column_without_a_name_are_asked_about():
    answers, source = asked(save(CLEAN.set_axis([1990, 2000, 2010], axis=1).set_axis(NAMES).to_csv(index_label="plot")))
    assert answers == {"header": True}
    np.testing.assert_array_equal(source.values, CLEAN)
    assert asked(save(CLEAN.set_axis(range(1990, 2014)).to_csv(index_label="Year")))[0] == {"exclude": ("Year",)}
    assert asked(save(CLEAN.rename(columns={"mass": ""})))[0] == {"exclude": ("Unnamed: 1",)}


def test_a_bare_id_and_class_are_asked_about_together():
    ids = np.random.default_rng(0).choice(10**6, 24, replace=False)
    frame = pd.DataFrame({"id": ids}).join(CLEAN).assign(kind=CLASSES)
    answers, source = asked(save(frame.to_csv(index=False, header=False)))
    assert answers == {"exclude": ("0",), "label": "4"}
    np.testing.assert_array_equal(source.values, CLEAN)


def test_a_header_of_numbers_and_a_target_among_wavelengths_are_asked_about():
    falling = SPECTRA.set_axis(range(1800, 1200, -50), axis=1)
    answers, source = asked(save(falling))
    assert answers == {"header": True}
    np.testing.assert_array_equal(source.values, SPECTRA)
    answers, source = asked(save(falling.assign(sugar=CLEAN["mass"])))
    assert answers == {"label": "sugar"}
    np.testing.assert_array_equal(source.values, SPECTRA)


def test_a_point_that_may_part_thousands_is_asked_about():
    answers, source = asked(save("a;b\n954;12\n1.234;15\n2.500;11\n1.020;19\n"))
    assert answers == {"decimal": "comma"}
    assert source.values[:, 0].tolist() == [954, 1234, 2500, 1020]


def test_missing_cells_are_counted_and_then_dropped_or_filled_from_the_training_rows():
    frame = CLEAN.astype(object)
    frame.iloc[2, 0], frame.iloc[5, 1], frame.iloc[22, 0] = "", "NA", "?"
    with pytest.raises(LaeError, match=r"3 cells in 3 of 24 rows are missing.*length \(2\), mass \(1\)"):
        File(save(frame)).read()
    np.testing.assert_array_equal(File("t.csv", missing="drop").read().values, CLEAN.drop([2, 5, 22]))

    data = planned("dataset=file dataset.path=t.csv dataset.missing=median split=ordered")[0].data
    gaps = frame.apply(pd.to_numeric, errors="coerce")
    np.testing.assert_allclose(data.train.source.values, gaps.fillna(gaps[:19].median()), rtol=1e-15)


def test_one_short_refusal_ends_in_a_command_that_runs():
    frame = CLEAN.assign(**{"Sample code": np.arange(24) ** 2, "wine type": CLASSES}).astype(object)
    frame.iloc[3, 1] = "?"
    lines = cli(f"lae.train dataset=file dataset.path={save(frame)} k=1", status=1).strip().splitlines()
    assert len(lines) < 15
    assert max(map(len, lines[:-1])) < 120
    output = cli(shlex.join(shlex.split(lines[-1])[2:]))
    assert "23 rows of 3 features" in output
    assert "learnt" in output


def test_features_in_rows():
    turned = CLEAN.set_axis(NAMES).T
    turned.to_parquet("t.parquet")
    for name in (save(turned.to_csv(index_label="gene")), "t.parquet"):
        source = File(name, transpose=True).read()
        np.testing.assert_array_equal(source.values, CLEAN)
        assert (source.names, list(source.row_names)) == (tuple(CLEAN), NAMES)


def test_a_sheet_or_an_array_is_chosen():
    with pd.ExcelWriter("t.xlsx") as writer:
        CLEAN[:3].to_excel(writer, sheet_name="notes", index=False)
        CLEAN.to_excel(writer, sheet_name="plots", index=False)
    assert asked("t.xlsx")[0] == {"sheet": "plots"}
    np.testing.assert_array_equal(File("t.xlsx", sheet="Notes").read().values, CLEAN[:3])

    arrays = {"X": CLEAN.to_numpy(), "other": CLEAN.to_numpy()[:5], "y": np.array(CLASSES)}
    scipy.io.savemat("t.mat", arrays)
    np.savez("t.npz", **arrays)
    for name in ("t.mat", "t.npz"):
        answers, source = asked(name)
        assert answers == {"array": "X"}
        np.testing.assert_array_equal(source.values, CLEAN)
        assert source.labels.tolist() == CLASSES
        with pytest.raises(LaeError, match=r"no array 'Z'.*X \(24×3\)"):
            File(name, array="Z").read()


def test_a_tall_table_streams_in_blocks(monkeypatch):
    monkeypatch.setattr("lae.data.delimited.BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr("lae.data.source.IN_MEMORY_BYTES", 5000)
    frame = pd.DataFrame(table(3000, 3), columns=list("abc")).assign(note='two\n"lines"')
    source = File(save(frame)).read()
    assert source.storage.path.exists()
    np.testing.assert_array_equal(source.values, frame[list("abc")])


@pytest.mark.parametrize("late", ["0.5", "70000", '"1,200.5"', ""])
@pytest.mark.parametrize("room", [10**6, 20_000])
def test_whole_numbers_and_then_one_that_is_not(late, room, monkeypatch):
    monkeypatch.setattr("lae.data.delimited.BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr("lae.data.source.IN_MEMORY_BYTES", room)
    frame = pd.DataFrame(np.random.default_rng(0).integers(-300, 300, (3000, 3)), columns=list("abc"))
    lines = frame.assign(label="007").to_csv(index=False).splitlines()
    lines[2000] = f"{late},1,2,007"
    source = File(save("\n".join(lines)), missing="drop", decimal="point").read()
    np.testing.assert_array_equal(source.values, pd.read_csv("t.csv", thousands=",").dropna()[list("abc")])
    assert set(source.labels) == {"007"}


PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def read_image(image, name, **options):
    Path("images").mkdir()
    image.save(f"images/{name}", **options)
    source = File("images").read()
    return source.values.reshape(source.image_shape)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_an_image_is_turned_upright_once(name):
    exif = Image.Exif()
    exif[274] = 6  # to be shown a quarter turn clockwise
    np.testing.assert_array_equal(read_image(Image.fromarray(PIXELS), name, exif=exif), np.rot90(PIXELS, -1))


def test_a_grey_palette_is_grey():
    np.testing.assert_array_equal(read_image(Image.fromarray(PIXELS[..., 0]).convert("P"), "a.png"), PIXELS[..., 0])


def test_an_opaque_alpha_channel_is_no_feature():
    np.testing.assert_array_equal(read_image(Image.fromarray(PIXELS).convert("RGBA"), "a.png"), PIXELS)


def test_a_transparent_image_is_refused():
    with pytest.raises(LaeError, match=r"a\.png is partly transparent"):
        read_image(Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])), "a.png")


def test_a_tiff_of_several_pages_is_refused():
    with pytest.raises(LaeError, match=r"a\.tif has 2 pages"):
        read_image(Image.fromarray(PIXELS), "a.tif", save_all=True, append_images=[Image.fromarray(PIXELS)])


def test_sixteen_bit_colour_is_refused():
    Path("images").mkdir()
    Path("images/a.ppm").write_bytes(b"P6 6 4 65535\n" + (PIXELS * np.uint16(257)).astype(">u2").tobytes())
    with pytest.raises(LaeError, match=r"a\.ppm has more than 8 bits"):
        File("images").read()
