"""Ops that the user has supplied as functions.

`definition` calls such a function, `lowering` turns a model's node into a `custom` node,
`rules.custom` traces that node inside a program, and `step` runs it between two programs.
On strings it is a `host_custom` node, which `host_types` types and `on_host` runs.
"""

from sparsejit.converter.lowering import Lowering

LOWERINGS: dict[str, Lowering] = {}
