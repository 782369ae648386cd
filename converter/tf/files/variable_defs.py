"""Where the checkpoint holds each variable of a TensorFlow 1 model that has no saver.

A Hub module is such a model. TensorFlow makes it a saver from the collection of its variables.
"""

from collections.abc import Iterator

from sparsejit.converter import protos
from sparsejit.converter.protos import Proto

_COLLECTION = "variables"


def collected_variables(meta: Proto) -> Iterator[tuple[str, str, str]]:
    """Each variable's tensor name, its checkpoint key, and its slice as RestoreV2 spells it."""
    if _COLLECTION not in meta.collection_def:
        return
    for data in meta.collection_def[_COLLECTION].bytes_list.value:
        variable = protos.parse_binary("VariableDef", data, "a variable's entry")
        name, part = variable.variable_name, variable.save_slice_info_def
        if not part.full_name:
            yield name, name.partition(":")[0], ""
            continue
        extents = map("{},{}".format, part.var_offset, part.var_shape)
        yield name, part.full_name, " ".join([*map(str, part.full_shape), ":".join(extents)])
