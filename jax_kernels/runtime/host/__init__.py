"""The stages that run on the host, in NumPy and C++."""
