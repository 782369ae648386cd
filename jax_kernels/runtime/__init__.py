"""From a graph to jitted programs: stages, size buckets, a padded rule per core op, and errors."""

from jax_kernels.runtime.calling.pipeline import Pipeline
from jax_kernels.runtime.calling.session import Session
from jax_kernels.runtime.custom_ops import LOWERINGS as CUSTOM_LOWERINGS
from jax_kernels.runtime.host.rules import bind_host_op
from jax_kernels.runtime.options import Options

__all__ = ["CUSTOM_LOWERINGS", "Options", "Pipeline", "Session", "bind_host_op"]
