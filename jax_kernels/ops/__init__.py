"""The public kernels, a file for each family, and what they share."""
