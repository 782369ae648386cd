import json
from dataclasses import dataclass

import pytest

from sparsejit.cli import main
from tests.cli import models


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def rows(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def error(self):
        assert self.status == 2, self.out
        assert "Traceback" not in self.err and "internal error" not in self.err, self.err
        return self.err


@pytest.fixture
def sparsejit(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return Outcome(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def score(sparsejit, tmp_path):
    """Writes a file, and runs a model on it."""

    def run(model, name, contents, *options):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return sparsejit("run", model, name, *options)

    return run


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return models.shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="session")
def echo(tmp_path_factory):
    return models.echo(tmp_path_factory.mktemp("echo"))
