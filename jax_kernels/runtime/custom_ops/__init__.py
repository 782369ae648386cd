"""Ops that the user has supplied as JAX functions.

`definition` calls such a function, `lowering` turns a model's node into a `custom` node,
`rules.custom` traces that node inside a program, and `step` runs it between two programs.
"""

from sparsejit.converter.lowering import Lowering

LOWERINGS: dict[str, Lowering] = {}
