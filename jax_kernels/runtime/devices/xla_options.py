"""The options that XLA compiles our programs with."""

from typing import Any

import jax

# XLA's default order wakes other threads for tiny independent steps, which costs more than they do.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
# So does sharing a loop among threads, unless the program is estimated to take this long.
_LEAST_SHARED_COST = 1e6  # nanoseconds
_UNSHARED_LOOPS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# Not xla_cpu_prefer_vector_width=512: it is faster, but XLA then gets atan wrong.
# Matrix products go to cuBLAS. XLA's own take in a transposed operand that they then cannot tile.
_GPU_OPTIONS: dict[str, Any] = {"xla_gpu_enable_triton_gemm": False}


def compile_for(platform: str, lowered: Any, cost: float) -> Any:
    options = dict({"cpu": _CPU_OPTIONS, "gpu": _GPU_OPTIONS}.get(platform, {}))
    if platform == "cpu" and cost < _LEAST_SHARED_COST:
        options |= _UNSHARED_LOOPS
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            # These options only tune, and another release of XLA may not know them.
            unknown = [name for name in options if name in str(error)]
            if not unknown:
                raise
            options.pop(unknown[0])
