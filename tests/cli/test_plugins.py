"""`--plugin`."""

import json
import sys
from pathlib import Path

import onnx
import pytest
import typer

from jax_kernels.runtime import CUSTOM_LOWERINGS
from sparsejit.cli import app

PLUGIN = """
from sparsejit import Storage, register_op
print("chatter")

@register_op("Shout", inputs={"x": Storage.DENSE}, outputs={"y": Storage.DENSE})
def shout(x):
    return {"y": [s.upper() for s in x]}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*filter(None, sys.path)])
    graph = "g (string[?] x) => (string[?] y) { y = my.Shout(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "my": 1]> {graph}')
    onnx.save(model, "m.onnx")
    Path("r.json").write_text(json.dumps({"inputs": {"x": ["a"]}}))
    yield
    CUSTOM_LOWERINGS.pop("Shout", None)
    for name, module in [*sys.modules.items()]:
        if name == "pack" or str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def write(name, text=PLUGIN):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    ("file", "plugins"),
    [
        ("mine.py", ["mine", "mine.py", "./mine.py"]),
        ("tokenize.py", ["tokenize", "tokenize.py"]),
        ("pack/ops.py", ["pack.ops"]),
        ("pack/__init__.py", ["pack", "pack/"]),
        ("some where/my-ops.py", ["some where/my-ops.py"]),
    ],
)
def test_a_plugin_is_found_and_runs_once(sparsejit, file, plugins):
    write(file)
    flags = [f"--plugin={plugin}" for plugin in plugins]
    assert sparsejit("run", "m.onnx", "r.json", *flags).json() == {"outputs": {"y": ["A"]}}
    assert hasattr(sys.modules["tokenize"], "generate_tokens")


def test_a_file_may_import_its_neighbours(sparsejit):
    write("pack/neighbour.py")
    write("pack/first.py", "import neighbour")
    assert sparsejit("convert", "m.onnx", "-o", "m.sjit", "--plugin", "pack/first.py").status == 0
    assert sparsejit("inspect", "m.sjit", "--example", "e.json").status == 0
    assert sparsejit("run", "m.sjit", "e.json").status == 0


def test_every_command_that_loads_a_model_takes_it():
    commands = typer.main.get_command(app).commands
    lacking = [k for k, c in commands.items() if not any("--plugin" in p.opts for p in c.params)]
    assert commands and not lacking


@pytest.mark.parametrize(
    ("plugin", "text", "message"),
    [
        ("absent", "", "'absent' is neither in"),
        ("absent.ops", "", "'absent.ops' is neither in"),
        ("absent.py", "", "'absent.py' is not a .py file"),
        (".mine", "", "a module's name or the path"),
        ("mine", "\nimport absent", "No module named 'absent' (%s, line 2)"),
        ("mine", "def", "raised SyntaxError: invalid syntax (mine.py, line 1)"),
        ("mine.py", "raise SystemExit(0)", "raised SystemExit"),
        ("mine", PLUGIN.replace("Shout", "Relu"), "'Relu' is built in"),
    ],
)
def test_a_plugin_that_fails_is_named(sparsejit, plugin, text, message):
    write("mine.py", text)
    said = sparsejit("inspect", "m.onnx", "--plugin", plugin).error()
    assert message.replace("%s", str(Path("mine.py").resolve())) in said
