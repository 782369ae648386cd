"""Ops that the user has supplied as JAX functions."""

from converter.lowering import Lowering

LOWERINGS: dict[str, Lowering] = {}
