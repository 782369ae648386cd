"""A model as a pure function, for the caller's own JAX program."""
