"""What ONNX cannot say of a model's inputs and outputs: which are sparse, and their other names.

An exported model keeps it in its metadata, so that read back in it takes the same requests.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from sparsejit.converter import ir
from sparsejit.converter.errors import ModelError
from sparsejit.converter.ir import Module, Spec
from sparsejit.converter.sjit.schema import field, shape_field

METADATA_KEY = "sparsejit.interface"


def describe(module: Module) -> str:
    def entries(specs: Mapping[str, Spec]) -> dict[str, Any]:
        return {
            spec.name_in_file or name: {
                "name": name,
                "sparse": spec.sparse,
                "shape": spec.shape,
                "aliases": spec.aliases,
            }
            for name, spec in specs.items()
            if spec.sparse or spec.aliases
        }

    specs = {"inputs": entries(module.inputs), "outputs": entries(module.outputs)}
    return json.dumps({"signature": module.signature, **specs})


def _read(description: str | None, key: str, kind: Any) -> Any:
    try:
        return None if description is None else field(json.loads(description), key, kind)
    except (ValueError, RecursionError):
        raise ModelError(f"the metadata '{METADATA_KEY}' is not valid JSON") from None


def signature(description: str | None) -> str | None:
    name: str | None = _read(description, "signature", str | None)
    return name


def restore(flat: Mapping[str, Spec], description: str | None, role: str) -> dict[str, Spec]:
    """The "inputs" or "outputs" as described, as far as that fits. Their parts keep their order."""
    entries = _read(description, role, dict) or {}
    names, specs, place = list(flat), {}, 0
    while place < len(names):
        name, spec = names[place], flat[names[place]]
        stem = name.removesuffix("/indices")
        if name in entries and not field(entries[name], "sparse", bool):
            spec = dataclasses.replace(spec, aliases=_aliases(entries[name]))
        elif stem in entries and stem not in flat and f"{stem}/values" in flat:
            dtype, shape = flat[f"{stem}/values"].dtype, shape_field(entries[stem])
            whole = Spec(dtype, shape, sparse=True, aliases=_aliases(entries[stem])[:3])
            parts = ir.part_names({stem: whole})
            if names[place : place + len(parts)] == parts and all(
                _is_part(flat[part], type)
                for part, type in zip(parts, whole.part_types(), strict=True)
            ):
                name, spec = stem, whole
        specs[name] = spec
        place += len(spec.part_types()) if name != names[place] else 1
    return _with_better_names(specs, entries)


def _with_better_names(specs: dict[str, Spec], entries: Mapping[str, Any]) -> dict[str, Spec]:
    named: dict[str, Spec] = {}
    for name, spec in specs.items():
        better = field(entries[name], "name", str | None) if name in entries else None
        if better and better != name and name in spec.aliases:
            named[better] = dataclasses.replace(spec, name_in_file=name)
        else:
            named[name] = spec
    return named if len(set(ir.part_names(named))) == len(ir.part_names(specs)) else specs


def _aliases(entry: Any) -> tuple[str, ...]:
    return tuple(field(entry, "aliases", list[str]))


def _is_part(spec: Spec, type: ir.TensorType) -> bool:
    plain = not spec.sparse and spec.default is None and spec.dtype == type.dtype
    return plain and spec.shape is not None and ir.fits(spec.shape, type.shape)
