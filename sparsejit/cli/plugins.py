"""`--plugin`: importing the modules that register custom ops."""

import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
import zlib
from pathlib import Path

from sparsejit.converter.errors import Error


def import_plugins(plugins: list[str] | None) -> list[str] | None:
    for plugin in plugins or ():
        file = _file_of(plugin)
        try:
            with contextlib.redirect_stdout(sys.stderr):  # stdout is for results
                if file is None:
                    _search_last(Path.cwd())
                    importlib.import_module(plugin)
                else:
                    _import_file(file)
        except (Exception, SystemExit) as error:
            raise Error(f"plugin '{plugin}' {_failure(plugin, error)}") from error
    return plugins


def _file_of(plugin: str) -> Path | None:
    """None for a module that Python's own search is to find."""
    if plugin.endswith(".py") or "/" in plugin or os.sep in plugin:
        file = Path(plugin).expanduser()
        file = file / "__init__.py" if file.is_dir() else file
        if file.suffix != ".py" or not file.is_file():
            raise Error(f"plugin '{plugin}' is not a .py file that exists")
        return file.resolve()
    if not plugin or not all(plugin.split(".")):
        raise Error(f"a plugin is a module's name or the path of a .py file, not '{plugin}'")
    # The user's tokenize.py is meant, and not Python's.
    own = (Path(f"{plugin}.py"), Path(plugin, "__init__.py"))
    return next((file.resolve() for file in own if "." not in plugin and file.is_file()), None)


def _search_last(folder: Path) -> None:
    """Last, so that no file there stands in for a module that sparsejit imports later."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _import_file(file: Path) -> None:
    """Under its own name if that is free, so that importing it again runs nothing."""
    place = file.parent if file.name == "__init__.py" else file.with_suffix("")
    _search_last(place.parent)
    name = place.name
    if name.isidentifier() and name != "__main__":
        found = importlib.util.find_spec(name)
        if found and found.origin and Path(found.origin).resolve() == file:
            importlib.import_module(name)
            return
    name = f"sparsejit_plugin_{zlib.crc32(os.fsencode(file)):08x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _failure(plugin: str, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{plugin}.".startswith(f"{error.name}."):
        return f"is neither in {Path.cwd()} nor installed"
    frames = traceback.extract_tb(error.__traceback__)
    line = next((frame for frame in frames if frame.name == "<module>"), None)
    where = f" ({line.filename}, line {line.lineno})" if line else ""
    return f"raised {type(error).__name__}: {error}{where}"
