"""Taking registered ops to another process, by the names of their modules."""

import importlib
import logging
from collections.abc import Mapping

from jax_kernels.runtime.custom_ops import LOWERINGS
from jax_kernels.runtime.custom_ops.lowering import FunctionLowering

_log = logging.getLogger(__name__)


def modules_of_ops() -> dict[str, str]:
    """For each registered op, the module of its function, which another process may import."""
    functions = {k: v.op.function for k, v in LOWERINGS.items() if isinstance(v, FunctionLowering)}
    modules = {name: getattr(function, "__module__", None) for name, function in functions.items()}
    return {name: module for name, module in modules.items() if module and module != "__main__"}


def import_ops(modules: Mapping[str, str]) -> None:
    """Register here what `modules_of_ops` found in another process."""
    for name, module in modules.items():
        if name not in LOWERINGS:
            try:
                importlib.import_module(module)
            except ImportError as error:  # a model that needs the op is then refused
                _log.warning("cannot import %s, for the op '%s': %s", module, name, error)
