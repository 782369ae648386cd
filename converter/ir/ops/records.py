"""Ops that parse serialized records. They run on the host."""
