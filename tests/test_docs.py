"""The walk-throughs run as they are written, and the other pages name only what exists."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import typer

import contraray
from contraray.cli.app import app
from contraray.config.loading import SETTINGS
from contraray.contrast.objectives import Objective
from labelled import digit_rows
from runs import pretrain
from support import command

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def lines(block):
    words = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return list(filter(None, words))


@pytest.mark.parametrize("name", ["images", "text", "graphs", "rerank"])
def test_a_walk_through_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables, ran = {}, 0
    for language, block in blocks(ROOT / "docs" / "walkthroughs" / f"{name}.md"):
        if language == "python":
            exec(block, variables)
        elif not block.startswith("contraray"):
            subprocess.run(["sh", "-ec", block], check=True)
        else:
            for program, *words in lines(block):
                assert program == "contraray" and command(*words, as_json=False).strip()
                ran += 1
    assert ran >= 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_settings_exist(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    for name in re.findall(r"--set ([a-z_]+\.[a-z_.]+)=", text):
        assert name in SETTINGS or "options" in name or name.startswith(("rerank", "probe"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse(page):
    shell = "".join(block for language, block in blocks(page) if language == "sh")
    for program, *words in lines(re.sub(r"(?s)<<END.*?END", "", shell)):
        found = typer.main.get_command(app)
        while program == "contraray" and hasattr(found, "commands"):
            found = found.commands[words.pop(0)]
        if program == "contraray":
            found.make_context("", words, default_map={"address": "http://head:8265"})


def test_the_guides_encoder_and_objective_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (_, encoder), (_, objective) = blocks(ROOT / "docs" / "architecture.md")
    Path("mine.py").write_text(encoder)
    exec(objective, added := {})
    monkeypatch.setattr(Objective, "forward", lambda _, terms, *__: added["spectral"](terms))
    rows, own = digit_rows(), {"encoder.name": "mine:Wide", "encoder.options.width": 64}
    result = pretrain(rows, "guide", train__max_steps=60, **own)
    assert -2 < result.final_loss < -1 and contraray.load("guide").embed(rows).shape == (600, 64)
