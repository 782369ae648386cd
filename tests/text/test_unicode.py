"""Answers do not depend on how old the interpreter's Unicode is."""

import numpy as np

from jax_kernels.runtime import bind_host_op
from sparsejit.converter.ir.interpreter import Interpreter
from tests.plans.differential import WatchedPlan, node_graph

# What tensorflow-text 2.22 gives. Python 3.11 knows none of these.
_FOLDED = {
    "\U0001ccd6": "a",
    "\U0001e030": "\u0430",
    "\ua7cb": "\u0264",
    "\U00010d50": "\U00010d70",
    "\U000105d2\u0307": "\U000105c9",
    "a\u0345\u0897\u0334": "a\u03b9\u0334\u0897",
}


def _assert_folds(texts, expected):
    strings = np.array([x.encode() for x in texts], object)
    graph = node_graph("normalize_utf8", [strings], {"form": "NFKC_Casefold"})
    for run in (WatchedPlan(graph).run, Interpreter(graph, bind_host_op)):
        assert [x.decode() for x in run([strings])[0]] == [*expected]


def test_characters_newer_than_python_are_folded():
    _assert_folds(_FOLDED, _FOLDED.values())


def test_every_hangul_syllable_is_composed_again():
    # Tables differ in whether they list a syllable's decomposition.
    syllables = [*map(chr, range(0xAC00, 0xD7A4))]
    _assert_folds(syllables, syllables)
