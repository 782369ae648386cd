"""The parts of TensorFlow's protobuf messages that are used, in a private descriptor pool.

The pool is private because TensorFlow registers the same names in the default one.
"""

import codecs
import functools
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from sparsejit.converter.errors import DamagedModelError

Proto: TypeAlias = Any  # the message classes are made at run time

# A type's position is its number in the DataType enum.
_TYPE_NAMES = """
    invalid float double int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32
    bfloat16 qint16 quint16 uint16 complex128 half resource variant uint32 uint64 float8_e5m2
    float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2
    float4_e2m1fn
"""
DATA_TYPES = tuple(_TYPE_NAMES.split())
REF_OFFSET = 100

ENUMS = {
    "DataType": {f"DT_{name.upper()}": number for number, name in enumerate(DATA_TYPES)}
    | {f"DT_{name.upper()}_REF": REF_OFFSET + n for n, name in enumerate(DATA_TYPES) if n},
    "Endianness": {"LITTLE": 0, "BIG": 1},
    "TypeSpecClass": {
        "UNKNOWN": 0,
        "SPARSE_TENSOR_SPEC": 1,
        "INDEXED_SLICES_SPEC": 2,
        "RAGGED_TENSOR_SPEC": 3,
        "TENSOR_ARRAY_SPEC": 4,
        "DATA_DATASET_SPEC": 5,
        "DATA_ITERATOR_SPEC": 6,
        "OPTIONAL_SPEC": 7,
        "PER_REPLICA_SPEC": 8,
        "VARIABLE_SPEC": 9,
        "ROW_PARTITION_SPEC": 10,
        "REGISTERED_TYPE_SPEC": 12,
        "EXTENSION_TYPE_SPEC": 13,
    },
}

# A field is name=number:type. Before the type, * marks a repeated field, % a map with string keys,
# and | a member of the message's one oneof, which is called "kind".
MESSAGES = {
    "SavedModel": "meta_graphs=2:*MetaGraphDef",
    "MetaGraphDef": """meta_info_def=1:MetaInfoDef graph_def=2:GraphDef saver_def=3:SaverDef
        collection_def=4:%CollectionDef signature_def=5:%SignatureDef
        asset_file_def=6:*AssetFileDef object_graph_def=7:SavedObjectGraph""",
    "MetaInfoDef": "stripped_op_list=2:OpList tags=4:*string",
    "SaverDef": "filename_tensor_name=1:string restore_op_name=3:string",
    "CollectionDef": "node_list=1:NodeList bytes_list=2:BytesList any_list=5:AnyList",
    "NodeList": "value=1:*string",
    "BytesList": "value=1:*bytes",
    "AnyList": "value=1:*Any",
    "AssetFileDef": "tensor_info=1:TensorInfo filename=2:string",
    "VariableDef": "variable_name=1:string save_slice_info_def=4:SaveSliceInfoDef",
    "SaveSliceInfoDef": """full_name=1:string full_shape=2:*int64 var_offset=3:*int64
        var_shape=4:*int64""",
    # Signatures
    "SignatureDef": """inputs=1:%TensorInfo outputs=2:%TensorInfo method_name=3:string
        defaults=4:%TensorProto""",
    "TensorInfo": """name=1:|string coo_sparse=4:|CooSparse composite_tensor=5:|CompositeTensor
        dtype=2:DataType tensor_shape=3:TensorShapeProto""",
    "CooSparse": """values_tensor_name=1:string indices_tensor_name=2:string
        dense_shape_tensor_name=3:string""",
    "CompositeTensor": "type_spec=1:TypeSpecProto components=2:*TensorInfo",
    # Graphs
    "GraphDef": "node=1:*NodeDef library=2:FunctionDefLibrary versions=4:VersionDef",
    "VersionDef": "producer=1:int32 min_consumer=2:int32",
    "NodeDef": "name=1:string op=2:string input=3:*string attr=5:%AttrValue",
    "AttrValue": """list=1:|AttrList s=2:|bytes i=3:|int64 f=4:|float b=5:|bool type=6:|DataType
        shape=7:|TensorShapeProto tensor=8:|TensorProto placeholder=9:|string
        func=10:|NameAttrList""",
    "AttrList": """s=2:*bytes i=3:*int64 f=4:*float b=5:*bool type=6:*DataType
        shape=7:*TensorShapeProto tensor=8:*TensorProto func=9:*NameAttrList""",
    "NameAttrList": "name=1:string attr=2:%AttrValue",
    "TensorShapeProto": "dim=2:*Dim unknown_rank=3:bool",
    "Dim": "size=1:int64 name=2:string",
    "TensorProto": """dtype=1:DataType tensor_shape=2:TensorShapeProto tensor_content=4:bytes
        float_val=5:*float double_val=6:*double int_val=7:*int32 string_val=8:*bytes
        scomplex_val=9:*float int64_val=10:*int64 bool_val=11:*bool dcomplex_val=12:*double
        half_val=13:*int32 resource_handle_val=14:*ResourceHandleProto
        variant_val=15:*VariantTensorDataProto uint32_val=16:*uint32 uint64_val=17:*uint64""",
    "ResourceHandleProto": "",
    "VariantTensorDataProto": "tensors=3:*TensorProto",
    "FunctionDefLibrary": "function=1:*FunctionDef",
    "FunctionDef": "signature=1:OpDef node_def=3:*NodeDef ret=4:%string control_ret=6:%string",
    "OpList": "op=1:*OpDef",
    "OpDef": "name=1:string input_arg=2:*ArgDef output_arg=3:*ArgDef attr=4:*AttrDef",
    "ArgDef": """name=1:string type=3:DataType type_attr=4:string number_attr=5:string
        type_list_attr=6:string""",
    "AttrDef": "name=1:string default_value=3:AttrValue",
    # The object graph
    "SavedObjectGraph": "nodes=1:*SavedObject concrete_functions=2:%SavedConcreteFunction",
    "SavedObject": """children=1:*ObjectReference asset=5:|SavedAsset function=6:|SavedFunction
        variable=7:|SavedVariable bare_concrete_function=8:|SavedBareConcreteFunction
        constant=9:|SavedConstant resource=10:|Empty user_object=4:|SavedUserObject""",
    "SavedUserObject": "metadata=3:string",
    "ObjectReference": "node_id=1:int32 local_name=2:string",
    "SavedAsset": "asset_file_def_index=1:int32",
    "SavedFunction": "concrete_functions=1:*string function_spec=2:FunctionSpec",
    "SavedVariable": "name=6:string",
    "SavedBareConcreteFunction": "concrete_function_name=1:string function_spec=4:FunctionSpec",
    "SavedConstant": "operation=1:string",
    "FunctionSpec": "fullargspec=1:StructuredValue is_method=2:bool",
    "SavedConcreteFunction": """bound_inputs=2:*int32
        canonicalized_input_signature=3:StructuredValue output_signature=4:StructuredValue""",
    "StructuredValue": """none_value=1:|Empty float64_value=11:|double int64_value=12:|sint64
        string_value=13:|string bool_value=14:|bool tensor_shape_value=31:|TensorShapeProto
        tensor_dtype_value=32:|DataType tensor_spec_value=33:|TensorSpecProto
        type_spec_value=34:|TypeSpecProto bounded_tensor_spec_value=35:|TensorSpecProto
        list_value=51:|Sequence tuple_value=52:|Sequence dict_value=53:|DictValue
        named_tuple_value=54:|NamedTupleValue""",
    "TensorSpecProto": "shape=2:TensorShapeProto dtype=3:DataType",
    "TypeSpecProto": """type_spec_class=1:TypeSpecClass type_state=2:StructuredValue
        type_spec_class_name=3:string""",
    "Sequence": "values=1:*StructuredValue",
    "DictValue": "fields=1:%StructuredValue",
    "NamedTupleValue": "values=2:*PairValue",
    "PairValue": "key=1:string value=2:StructuredValue",
    "Empty": "",
    # keras_metadata.pb
    "SavedMetadata": "nodes=1:*KerasObject",
    "KerasObject": "node_id=2:int32 metadata=5:string",
    # Checkpoints
    "BundleHeaderProto": "num_shards=1:int32 endianness=2:Endianness version=3:VersionDef",
    "BundleEntryProto": """dtype=1:DataType shape=2:TensorShapeProto shard_id=3:int32
        offset=4:int64 size=5:int64 crc32c=6:fixed32 slices=7:*TensorSliceProto""",
    "TensorSliceProto": "extent=1:*Extent",
    "Extent": "start=1:int64 length=2:|int64",
}

# These maps are spelled as their entries, which then keep the order they were given and may have
# any bytes as a key. The key is a oneof so that an empty one is written, as TensorFlow requires.
RECORD_MESSAGES = {
    "SequenceExample": "context=1:Features feature_lists=2:FeatureLists",
    "Features": "feature=1:*FeatureEntry",
    "FeatureEntry": "key=1:|bytes value=2:Feature",
    "FeatureLists": "feature_list=1:*FeatureListEntry",
    "FeatureListEntry": "key=1:|bytes value=2:FeatureList",
    "FeatureList": "feature=1:*Feature",
    "Feature": "bytes_list=1:|BytesList float_list=2:|FloatList int64_list=3:|Int64List",
    "FloatList": "value=1:*float",
    "Int64List": "value=1:*int64",
}

_FILE = "tensorflow.proto"
_Field = descriptor_pb2.FieldDescriptorProto
_FIELD = re.compile(r"(\w+)=(\d+):([*%|]?)(\w+)")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


def _add_field(message: Proto, name: str, number: int, type_name: str) -> Proto:
    field = message.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
    if type_name.islower():
        field.type = _Field.Type.Value(f"TYPE_{type_name.upper()}")
    else:
        package = "google.protobuf" if type_name == "Any" else "tensorflow"
        field.type_name = f".{package}.{type_name}"  # the pool tells an enum from a message
    return field


def _add_message(file: Proto, message_name: str, fields: str) -> None:
    message = file.message_type.add(name=message_name)
    for name, number, mark, type_name in _FIELD.findall(fields):
        if mark == "%":
            entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
            entry.options.map_entry = True
            _add_field(entry, "key", 1, "string")
            _add_field(entry, "value", 2, type_name)
            type_name = f"{message_name}.{entry.name}"
        field = _add_field(message, name, int(number), type_name)
        if mark == "|":
            if not message.oneof_decl:
                message.oneof_decl.add(name="kind")
            field.oneof_index = 0
        elif mark:
            field.label = _Field.LABEL_REPEATED


def describe_file(
    name: str, messages: Mapping[str, str], enums: Mapping[str, Mapping[str, int]]
) -> Proto:
    file = descriptor_pb2.FileDescriptorProto(
        name=name, package="tensorflow", syntax="proto3", dependency=[any_pb2.DESCRIPTOR.name]
    )
    for enum_name, values in enums.items():
        enum = file.enum_type.add(name=enum_name)
        for value_name, number in values.items():
            enum.value.add(name=value_name, number=number)
    for message_name, fields in messages.items():
        _add_message(file, message_name, fields)
    return file


@functools.cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(
        describe_file(_FILE, MESSAGES | RECORD_MESSAGES, ENUMS).SerializeToString()
    )
    return pool


def declare(name: str, messages: Mapping[str, str], enums: Mapping[str, Mapping[str, int]]) -> None:
    """Add a file of further messages, which may use those above, for `message_class` to give."""
    file = describe_file(name, messages, enums)
    file.dependency.append(_FILE)
    _pool().AddSerializedFile(file.SerializeToString())


@functools.cache
def message_class(name: str) -> Proto:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorflow.{name}"))


def parse_binary(name: str, data: bytes, source: str) -> Proto:
    """Parse a message. `source` says where the bytes came from, for the error."""
    try:
        return message_class(name).FromString(data)
    except (DecodeError, UnicodeError, RecursionError):
        raise DamagedModelError(f"{source} is cut short, damaged or not a {name}") from None


def parse(name: str, data: bytes, source: str) -> Proto:
    """Parse binary or text format, told apart by content: files are often misnamed."""
    if _CONTROL_BYTE.search(data, 0, 4096):
        return parse_binary(name, data, source)
    any_types: Any = _AnyTypes()
    try:
        return text_format.Parse(
            data.removeprefix(codecs.BOM_UTF8).decode(),
            message_class(name)(),
            allow_unknown_field=True,
            descriptor_pool=any_types,
        )
    except Exception as error:  # the text parser raises half a dozen types on bad input
        cause = str(error)[:200]
        raise DamagedModelError(f"{source} is not a {name} in text format: {cause}") from None


class _AnyTypes:
    """Stands in for the pool where text spells out an Any, so that undeclared types are skipped."""

    def FindMessageTypeByName(self, full_name: str) -> Proto:
        name = full_name.removeprefix("tensorflow.")
        return message_class(name if name in MESSAGES else "Empty").DESCRIPTOR
