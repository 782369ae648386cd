"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from sparsejit.cli import main
from sparsejit.converter.tf import registry

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    runpy.run_path(str(ROOT / "examples" / "recommender.py"))["main"](folder / "demo")
    (folder / "build").symlink_to(folder)
    return folder


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in ("getting-started", "python-api", "compiling", "devices", "adding-an-op")
        ),
    ],
)
def test_python_examples_run(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(registry, "LOWERINGS", dict(registry.LOWERINGS))
    examples = blocks(page, "python")
    assert examples
    exec("".join(examples), {})


def test_the_first_commands_run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    lines = "".join(blocks("docs/getting-started.md", "sh")).splitlines()
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("sparsejit ")
    ]
    assert len(commands) == 4
    for command in commands:
        with pytest.raises(SystemExit) as exit:
            main(command)
        assert exit.value.code == 0, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
