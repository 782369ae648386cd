"""What we declare about TensorFlow's formats, against TensorFlow's own declarations."""

import subprocess
import sys

from tensorflow.core.framework import variable_pb2
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2, tensor_bundle_pb2
from tf_keras.protobuf import saved_metadata_pb2

from sparsejit.converter import protos
from sparsejit.converter.tf.files.op_defs import output_args, standard_outputs
from tests.tf_files.op_table import is_plain, registered_ops


def test_every_field_is_declared_as_tensorflow_declares_it():
    roots = (
        saved_model_pb2.SavedModel,
        meta_graph_pb2.AssetFileDef,
        tensor_bundle_pb2.BundleHeaderProto,
        tensor_bundle_pb2.BundleEntryProto,
        variable_pb2.VariableDef,
        saved_metadata_pb2.SavedMetadata,
    )
    pending = [(protos.message_class(root.__name__).DESCRIPTOR, root.DESCRIPTOR) for root in roots]
    seen = set()
    while pending:
        ours, theirs = pending.pop()
        if (ours.full_name, theirs.full_name) in seen:
            continue
        seen.add((ours.full_name, theirs.full_name))
        assert ours.GetOptions().map_entry == theirs.GetOptions().map_entry
        for field in ours.fields:
            real = theirs.fields_by_name[field.name]
            for fact in ("number", "type", "is_repeated"):
                assert getattr(field, fact) == getattr(real, fact), field.full_name
            assert real.containing_oneof or not field.containing_oneof
            if field.enum_type:
                declared = {value.name: value.number for value in field.enum_type.values}
                assert declared.items() <= {v.name: v.number for v in real.enum_type.values}.items()
            if field.message_type:
                pending.append((field.message_type, real.message_type))
    assert {name for name, _ in seen} >= {f"tensorflow.{name}" for name in protos.MESSAGES}


def test_the_table_of_outputs_matches_the_registry():
    table, ops = standard_outputs(), registered_ops()
    assert len(ops) > 1000
    for op in ops:
        args = output_args(op)
        assert table.get(op.name) == (None if is_plain(args) else args), op.name
        # The reader takes a missing count for 0, which must not shift a later output.
        counts = {arg.count_attr for arg in args[:-1]}
        defaults = [attr.default_value for attr in op.attr if attr.name in counts]
        assert not any(default.i or default.list.type for default in defaults), op.name


def test_reading_imports_neither_tensorflow_nor_jax(tf2_model):
    script = (
        "import sys; from converter.tf.files import read_model\n"
        "read_model(sys.argv[1]).signature('score')\n"
        "assert not {'tensorflow', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tf2_model], check=True)
