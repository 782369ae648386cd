import pytest

from sparsejit.converter.atomic import atomic_path
from sparsejit.converter.errors import Error


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_files_appear_only_at_the_end(tmp_path):
    target = tmp_path / "out"
    target.write_text("old")
    target.chmod(0o600)
    with atomic_path(target) as staged:
        staged.write_text("new")
        staged.with_name("out.data").write_text("more")
        assert target.read_text() == "old"
    assert contents(tmp_path) == {"out": "new", "out.data": "more"}
    assert target.stat().st_mode & 0o777 == 0o600


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "out") as staged:
        staged.write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {}


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to("file")
    with atomic_path(tmp_path / "link") as staged:
        staged.write_text("new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "file").read_text() == "new"


@pytest.mark.parametrize(
    ("name", "why"), [("gone/out", "No such file"), ("", "not a regular file")]
)
def test_a_bad_place_is_named(tmp_path, name, why):
    with pytest.raises(Error, match=f"cannot write .*{why}"), atomic_path(tmp_path / name):
        pass
