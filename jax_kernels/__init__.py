"""Sparse and gather kernels for JAX."""
