"""How each numeric core op runs on padded tensors. Importing the package registers the rules."""

from jax_kernels.runtime.staging.rules import (  # noqa: F401
    columns,
    control,
    custom,
    elementwise,
    indexing,
    layers,
    linear,
    reductions,
    reshape,
    shapes,
    sparse,
    trees,
)
