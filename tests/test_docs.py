import re
import shlex
import shutil
import sys

import pytest
from helpers import ROOT, cli, request, runs_of, sweep

from lae import apply
from multirun_analysis import __main__ as analysis

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(command, monkeypatch):
    """In this process where that is the same, which saves importing the libraries for each command."""
    module, *words = shlex.split(command.removeprefix("python -m "), comments=True)
    if module != "lae.train":
        monkeypatch.setattr(sys, "argv", [module, *words])
        {"lae.apply": apply.main, "multirun_analysis": analysis.main}[module]()
    elif "--config-dir" in words:
        cli(f"{module} {shlex.join(words)} epochs=2")
    else:
        assert "-m" in words or "," not in command
        sweep(shlex.join(word for word in [*words, "epochs=2"] if word != "-m"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh|python")], ids=lambda page: page.name)
def test_a_pages_examples_run(page, store, folder, monkeypatch):
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    for language, block in blocks(page, "sh|python"):
        for piece in [block] if language == "python" else block.splitlines():
            code = piece.replace("RUN_ID", runs_of()[-1].info.run_id) if "RUN_ID" in piece else piece
            if language == "python":
                exec(code, {})
            else:
                run(code, monkeypatch)
    assert {stored.info.status for stored in runs_of() if "lae.pruned" not in stored.data.tags} == {"FINISHED"}


def test_the_presets_that_the_findings_name_are_all_the_presets():
    named = set(re.findall(r"experiment=(\w+)", (ROOT / "docs/findings.md").read_text()))
    assert named == {path.stem for path in (ROOT / "conf/experiment").iterdir()}
    assert named == set(re.search(r"STUDY := (.*)", (ROOT / "Makefile").read_text())[1].split())
    assert all(request(f"experiment={name}").name == name for name in named)


def test_the_models_page_shows_the_example():
    source = "".join(path.read_text() for path in (ROOT / "examples").rglob("*.*") if path.suffix in (".py", ".yaml"))
    for _, block in blocks(ROOT / "docs/models.md", "py|yaml"):
        assert block in re.sub(r' *""".*"""\n\n', "", source)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in [h.lower().replace(" ", "-") for h in re.findall(r"(?m)^#+ (.*)", target.read_text())]
