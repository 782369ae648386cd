import json
import math

import numpy as np
import pytest

from jax_kernels import SparseTensor
from sparsejit.converter import serving
from sparsejit.converter.errors import InputError


@pytest.mark.parametrize(
    ("text", "names", "inputs"),
    [
        ('{"inputs": {"a": [9223372036854775807]}}', "ab", {"a": [2**63 - 1]}),
        ('{"inputs": [[-Infinity]]}', "a", {"a": [[-math.inf]]}),
        ('{"inputs": {"b64": "_w"}}', "a", {"a": b"\xff"}),
        ('{"instances": [{"b64": "/w=="}, "x"]}', "a", {"a": [b"\xff", "x"]}),
        ('{"instances": [{"a": 1, "b": 2}, {"b": 4, "a": 3}]}', "ab", {"a": [1, 3], "b": [2, 4]}),
        ('{"instances": []}', "ab", {"a": [], "b": []}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requests(text, names, inputs, encoding):
    assert serving.parse_request(text.encode(encoding)).inputs(names) == inputs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1]", 'either "inputs" or "instances"'),
        ('{"inputs": 1, "instances": [1]}', 'either "inputs" or "instances"'),
        ('{"inputs": 1, "signature": "s"}', "has the key 'signature'"),
        ('{"inputs": 1, "signature_name": 2}', "must be a string"),
        ('{"inputs": [1]}', "must name its inputs"),
        ('{"inputs": {"a": 1, "a": 2}}', "'a' is given twice"),
        ('{"inputs": {"a": {"b64": "?"}}}', "not base64"),
        ('{"inputs": {"a": 1e999}}', "too large"),
        ('{"instances": [{"a": 1}, {"a": 1, "b": 2}]}', "has 'b'"),
        ('{"instances": [{"a": 1}, 2]}', "instance 1"),
        (b'{"inputs": "\xff"}', "not valid JSON"),
        pytest.param("[" * 100_000, "nests too deep", id="deep"),
    ],
)
def test_bad_requests(text, message):
    with pytest.raises(InputError, match=message):
        serving.parse_request(text).inputs("ab")


def test_what_is_written_reads_back():
    sparse = SparseTensor(np.array([[2**62]]), np.float32([0.1]), np.array([2**63 - 1]))
    words = np.array([b"\xff\0", "é".encode()], object)
    request = serving.parse_request(
        json.dumps(serving.json_request({"x": sparse, "w": words}, "s"))
    )
    assert request.signature == "s"
    assert request.inputs("xw") == {
        "x/indices": [[2**62]],
        "x/values": [float(np.float32(0.1))],
        "x/dense_shape": [2**63 - 1],
        "w": [b"\xff\0", "é"],
    }
