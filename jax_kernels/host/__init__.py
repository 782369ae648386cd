"""Strings, hashing, string tables and tf.Example parsing: what an accelerator cannot do.

A string tensor is a NumPy object array of `bytes`. A factory such as `hashing.hasher` takes an op's
attributes and returns the routine to call on each request, so that all setting up, and the choice
between a native routine and its portable twin, happens once.
"""
