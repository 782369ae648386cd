"""Workers leave room on a GPU for each other, unless the user has chosen how it is shared."""

import multiprocessing
import os
from unittest import mock

import pytest

from jax_kernels.runtime import Options, forks
from jax_kernels.runtime.devices.placement import find_device
from sparsejit import pickling

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


@pytest.fixture(autouse=True)
def before_jax_starts(monkeypatch):
    monkeypatch.setattr(forks, "started", False)
    monkeypatch.setattr(forks, "is_child", False)
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
    others = {k: v for k, v in os.environ.items() if "_CLIENT_" not in k}
    with mock.patch.dict(os.environ, others, clear=True):
        yield


def forked():
    forks._in_child()
    find_device("cpu")


def spawned():
    with mock.patch.object(multiprocessing, "parent_process", object):
        find_device("cpu")


def unpickled():
    pickling.unpack(pickling.Packed(mock.Mock(pickling.Source), Options()))


def in_beam():
    pytest.importorskip("apache_beam")
    from sparsejit.beam import ModelHandler

    with pytest.raises(Exception, match="absent"):
        ModelHandler("absent.sjit").load_model()


@pytest.mark.parametrize("worker", [forked, spawned, unpickled, in_beam])
def test_a_worker_takes_memory_as_it_needs_it(worker):
    worker()
    assert os.environ[PREALLOCATE] == "false"


@pytest.mark.parametrize(
    "setting", [{PREALLOCATE: "true"}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.2"}]
)
def test_the_users_own_setting_stands(setting):
    os.environ.update(setting)
    before = dict(os.environ)
    spawned()
    assert os.environ == before


def test_a_main_process_keeps_the_default():
    find_device("cpu")
    unpickled()
    assert PREALLOCATE not in os.environ
