"""From a graph to jitted programs: stages, size buckets, a padded rule per core op, and errors."""

from jax_kernels.runtime.custom_ops import LOWERINGS as CUSTOM_LOWERINGS
from jax_kernels.runtime.executable import Executable
from jax_kernels.runtime.host_rules import bind_host_op
from jax_kernels.runtime.options import Options
from jax_kernels.runtime.session import Session

__all__ = ["CUSTOM_LOWERINGS", "Executable", "Options", "Session", "bind_host_op"]
