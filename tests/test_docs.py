"""The docs' snippets are real: configurations validate, commands parse, and what needs nothing else runs."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
import yaml

import fednode
from fednode.cli.main import app
from fednode.schemas.config import Config

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fednode ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_configurations_validate_and_commands_parse(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    for block in blocks(page, "yaml"):
        Config.model_validate(yaml.safe_load(block))
    for words in (words for block in blocks(page, "sh") for words in commands(block)):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("fednode", words)


@pytest.mark.parametrize("page", ["README.md", "docs/own-model.md", "docs/algorithms.md"])
def test_python_snippets_run(tmp_path, page):
    script = "\n".join(blocks(ROOT / page, "python"))
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert "Finished" in done.stderr
    assert done.returncode == 0, done.stderr


def test_the_walk_through_runs(lab):
    for words in commands(blocks(ROOT / "docs/own-model.md", "sh")[0]):
        lab.run(*words)
    assert len((lab.folder / "motors/predictions.csv").read_text().splitlines()) == 601


def follow(page):
    """Runs a page's commands, in order and for one round. Those that wait for other machines have their own tests."""
    waiting = {"coordinator", "join", "doctor", "dashboard", "serve"}
    ran = [words for block in blocks(ROOT / page, "sh") for words in commands(block) if waiting.isdisjoint(words[:2])]
    for words in ran:
        shorter = ["--set", "rounds=1"] * (words[0] in ("run", "simulate", "sweep"))
        assert not app([*words, *shorter], standalone_mode=False), words
    return ran


@pytest.mark.parametrize("page", ["README.md", "docs/deployment.md", "docs/sweeps.md", "docs/vertical.md"])
def test_commands_run(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    Path("farm.yaml").write_text("{name: farm, nodes: open, round: {wait_for: 3}}")
    assert follow(page)


def test_reports_and_plots_are_made_as_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("digits", "a", "b", "c", "digits-sweep/first"):
        fednode.simulate(rounds=1, out=f"runs/{name}", progress=False)
    exec(blocks(ROOT / "docs/dashboard.md", "python")[0], {})
    follow("docs/dashboard.md")
    assert all(map(Path.exists, map(Path, ("cost.pdf", "paper/report.html", "runs/digits/report.html"))))


@pytest.mark.parametrize("page", ["algorithms.md", "faults.md", "simulation.md"])
def test_whole_configurations_learn(tmp_path, page):
    for number, block in enumerate(blocks(ROOT / "docs" / page, "yaml")):
        result = fednode.simulate(yaml.safe_load(block), out=tmp_path / str(number), progress=False)
        assert result.summary.accuracy > 0.75


def test_the_architecture_page_names_only_what_exists():
    page, package = (ROOT / "docs/architecture.md").read_text(), ROOT / "fednode"
    source = "\n".join(file.read_text() for file in package.rglob("*.py"))
    for path in re.findall(r"`([\w/]+(?:/|\.py))`", page):
        assert (package / path).exists(), path
    for name, method in re.findall(r"`([A-Z]\w+)(?:\.(\w+))?`", page):
        body = re.search(rf"^class {name}\b.*\n(?:(?: .*)?\n)+", source, re.MULTILINE)
        assert body, name
        assert f"def {method}" in body[0] or not method, (name, method)


def test_every_configuration_key_is_in_the_docs():
    text = "\n".join(page.read_text() for page in PAGES)
    schema = Config.model_json_schema()
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", ())}
    assert {key for key in keys if not re.search(rf"[`.{{ ]{key}[`:,}}]", text)} == set()
