"""The options that XLA compiles our programs with."""

from typing import Any

import jax

# XLA's default order wakes other threads for tiny independent steps, which costs more than they do.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


def compile_for(platform: str, lowered: Any) -> Any:
    options = dict(_CPU_OPTIONS) if platform == "cpu" else {}
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            # These options only tune, and another release of XLA may not know them.
            unknown = [name for name in options if name in str(error)]
            if not unknown:
                raise
            options.pop(unknown[0])
