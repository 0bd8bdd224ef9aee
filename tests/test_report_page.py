"""The report as it is read: in a browser, on paper and in LaTeX."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import dataset, require, sweep, table
from matplotlib.text import Text
from playwright.sync_api import expect

from lae.errors import LaeError
from multirun_analysis import curves, figures, gallery, load
from multirun_analysis.latex import to_latex
from multirun_analysis.report import Report

GRIDS = {
    8: "k=8,32,64,128 schedule=cosine,constant seed=0,1 epochs=2",
    60: "dataset=spectrum dataset.rows=200 k=2,4,12 optimizer.lr=0.001,0.003,0.01,0.03,0.1 schedule=cosine,constant "
    "architecture=tied,untied_bias epochs=2",
}
TEXT_WIDTH = 345 / 72.27  # of an article, in inches


def compiled(body):
    """The text of an article, which must have no box that sticks out."""
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    log = subprocess.run([require("pdflatex"), "-halt-on-error", "paper"], capture_output=True, text=True, check=False)
    assert log.returncode == 0, log.stdout
    assert not re.search("Overfull|Float too large", log.stdout), log.stdout
    return text_of("paper.pdf")


def text_of(pdf):
    return subprocess.run([require("pdftotext"), "-raw", pdf, "-"], capture_output=True, text=True, check=True).stdout


def letters(text):
    return re.sub(r"\s", "", text)


@pytest.mark.parametrize("count", GRIDS)
def test_the_page_on_a_screen_and_on_paper(count, store, page):
    sweep(GRIDS[count])
    report = Report(load())
    errors = []
    page.on("pageerror", errors.append)
    page.goto(report.write("out").resolve().as_uri())
    expect(page.locator("#findings")).to_contain_text(f"of {count} configurations")
    assert page.evaluate("document.documentElement.scrollHeight") < 3500
    final = report.results.finished.groupby("configuration")["decoder/angle_max_deg"].agg(lambda a: np.log(a).mean())
    best = final.groupby(report.results.configurations["k"]).idxmin()
    assert [row.get_attribute("data-name") for row in page.locator("#best tbody").all()] == best.tolist()

    verdicts = page.locator("#verdicts .table").first
    shown = verdicts.locator("tbody:visible")
    expect(shown).to_have_count(min(count, 12))
    verdicts.get_by_role("button", name="largest angle").click()
    verdicts.get_by_role("button", name="largest angle").click()
    in_order = final[[row.get_attribute("data-name") for row in shown.all()]]
    np.testing.assert_allclose(in_order, final.nlargest(12), atol=0.002)  # it shows three digits
    verdicts.get_by_role("searchbox").fill("k=12 COSINE")
    expect(shown).to_have_count(10 if count == 60 else 0)  # and no k=128
    verdicts.get_by_role("searchbox").fill("cosine")
    shown.first.locator("tr").first.click()
    expect(shown.first.locator("a.run").first).to_be_visible()
    lit = page.locator("#loss .lit")
    assert {mark.get_attribute("data-mark") for mark in lit.all()} == {shown.first.get_attribute("data-mark")}
    assert (
        page.locator("#loss [data-mark]:not(.lit)").first.evaluate("mark => getComputedStyle(mark).opacity") == "0.12"
    )

    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    label = page.locator("#loss text").first
    assert label.evaluate("text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a") > 8
    assert label.evaluate("text => getComputedStyle(text).fill") == "rgb(228, 231, 234)"

    page.pdf(path="page.pdf", prefer_css_page_size=True)
    printed = letters(text_of("page.pdf"))
    rows = page.locator("#verdicts tbody tr:first-child, #summary tbody tr").all_text_contents()
    assert len(rows) == 2 * count
    assert [row for row in rows if letters(row) not in printed] == []
    assert not errors
    assert not page.outside

    in_latex = letters(compiled(r"\input{out/summary.tex}"))
    cells = report.overview.to_numpy().ravel()
    assert all(part in in_latex for cell in cells for part in cell.replace("_", " ").split())


def test_long_names_fit_in_latex():
    wide = {f"architecture.setting_{number}": ["WWW/" * 12 + "m%&_", "[64,32]"] * 50 for number in range(4)}
    frame = pd.DataFrame(wide | {f"a metric's title {number} (°)": "0.0381097 ± 0.0000053" for number in range(9)})
    assert compiled(to_latex(frame, 4, "dataset.path=" + "/home/Mm" * 30)).count("0.0000053") == 900


def exhibits(report):
    listed = gallery.exhibits(report.results, report.key, report.curves, report.agreement, report.datasets, 5)
    return {exhibit.name: exhibit.draw() for exhibit in listed}


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def test_figures_say_what_was_lost_keep_their_colours_and_can_be_read_in_a_paper(store):
    cases = "'cases=[{optimizer:lbfgs},{optimizer:adam},{optimizer:sgd,optimizer.lr:1e9}]'"
    with pytest.raises(LaeError):
        sweep(f"{dataset()} k=3,8 architecture=untied objective=nested {cases} epochs=5 seed=0,1,2")
    report = Report(load())
    assert any(finding.startswith("optimizer=lbfgs comes nearer") for finding in report.findings)
    drawn = exhibits(report)
    assert "0 of 3 finished" in texts(drawn["loss"])
    assert [axes.get_xlabel() for axes in drawn["loss"].axes] == ["iteration of L-BFGS", "epoch"] * 2
    lines = [line for line in drawn["loss"].axes[1].lines if len(line.get_xdata()) == 6]
    assert len(lines) == 4  # each seed, and the centre
    assert "≈ 0" in texts(drawn["results"])
    assert drawn["results"].axes[0].get_ylim()[0] > 1e-4  # at k = features the error is rounding

    colours = {
        (line.get_gid(), line.get_color()) for figure in drawn.values() for axes in figure.axes for line in axes.lines
    }
    assert {pair for pair in colours if pair[1] in figures.style.COLOURS} == {
        (look["gid"], look["color"]) for look in report.key.looks.values()
    }
    for name, figure in drawn.items():
        smallest = min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text())
        assert smallest * TEXT_WIDTH / figure.get_figwidth() >= 7, name


def test_the_scatter_shows_the_mlp_at_k_2_and_pca_once_with_labels_in_any_script(store):
    if not Path("/usr/share/fonts/opentype/noto").exists():
        require("fonts-noto-cjk")
    pd.DataFrame(table()).add_prefix("x").assign(label=["ねこ", "いぬ"] * 150).to_csv("t.csv", index=False)
    sweep("dataset=file dataset.path=t.csv k=1,2,3 architecture=tied,mlp epochs=2 optimizer=adam")
    report = Report(load())
    scatter = exhibits(report)["projection"]
    assert [(axes.get_title(), axes.get_xlabel()) for axes in scatter.axes] == [
        ("k=2 architecture=tied seed=0", "unit 1"),
        ("PCA", "PC1"),
        ("k=2 architecture=mlp seed=0", "unit 1"),
    ]
    Path("scatter.pdf").write_bytes(figures.save(scatter, ["pdf"])["pdf"])
    assert "ねこ" in text_of("scatter.pdf")
    one_seed = figures.bands(curves(report.results), report.results.configurations, "loss/test")
    assert not any(axes.collections for axes in one_seed.axes)
