"""What tensorflow-text hangs or crashes on, and what a user without it is told."""

import importlib.util

import numpy as np
import pytest

import sparsejit
from jax_kernels.host import tokenizers
from sparsejit.conformance.suites.text.suite import ARCHIVES, unpack
from sparsejit.converter.errors import InputError, ModelError
from sparsejit.converter.tf import text_configs


@pytest.mark.parametrize("pattern", [b"(x*)", b"(,)|b"])
def test_a_pattern_that_finds_no_delimiter_to_pass_is_an_error(pattern):
    split = tokenizers.match_splitter(pattern, b"", stops_at_nul=True)
    with pytest.raises(InputError, match="finds no delimiter to pass at byte"):
        split(np.array([b"ab"], object))


def test_a_string_that_ends_inside_a_character_is_not_read_past():
    strings, flags = np.array([b"a\xe6\x97"], object), np.array([True, True])
    tokens, _, _, ends = tokenizers.split_at_flags(strings, flags, np.array([0, 2]), np.array(True))
    assert (tokens.tolist(), ends.tolist()) == ([b"a", b"\xe6\x97"], [1, 3])


def test_a_trie_with_a_cycle_is_refused():
    # The root's child 1 has the root's base, and so is its own child.
    with pytest.raises(ValueError, match="cycle"):
        text_configs._trie_entries(np.array([0, 1 << 10 | 1], np.uint32))


@pytest.mark.parametrize("data", [b"", b"\xff" * 16, bytes(64)])
def test_a_damaged_configuration_is_refused(data):
    for read in (text_configs.read_wordpieces, text_configs.read_replacements):
        with pytest.raises(ModelError, match="configuration is damaged"):
            read(data)


def test_check_uses_tensorflow_text_or_says_how_to_get_it(tmp_path):
    model, _ = unpack(ARCHIVES[-1], "CaseFoldUTF8", tmp_path)
    report = sparsejit.check(model, {"x": ["Straße"]})
    [result] = [each for each in report.results if each.oracle == "tensorflow"]
    if importlib.util.find_spec("tensorflow_text"):
        assert result.status == "pass"
    else:
        assert result.status == "skipped" and "pip install 'tensorflow-text==" in result.message
