"""The file formats, and how a file's name tells them apart. The command line imports this early."""

import enum
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sparsejit.converter.errors import InputError

STANDARD_STREAM = Path("-")
BATCH_SIZE = 1024  # a bucket's exact size, so full batches carry no padding


class InputFormat(enum.StrEnum):
    JSON = "json"
    NPZ = "npz"
    JSONL = "jsonl"
    CSV = "csv"
    TFRECORD = "tfrecord"


class OutputFormat(enum.StrEnum):
    JSON = "json"
    JSONL = "jsonl"
    NPZ = "npz"


@dataclass(frozen=True)
class TextOptions:
    """What a text file cannot say about itself."""

    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    list_separator: str | None = None


_SYNONYMS = {
    **dict.fromkeys(["ndjson", "jsonlines"], "jsonl"),
    **dict.fromkeys(["tsv", "tab", "txt"], "csv"),
    **dict.fromkeys(["tfrecords", "tfrec", "tfr"], "tfrecord"),
}
_SHARD = re.compile(r"-\d+-of-\d+")


def _suffix(name: str) -> str:
    suffix = Path(name.lower()).suffix.removeprefix(".")
    return _SYNONYMS.get(suffix, suffix)


def input_format(path: Path) -> InputFormat:
    unsharded, shards = _SHARD.subn("", path.name)
    suffix = _suffix(re.sub(r"(?i)\.gz$", "", unsharded))
    if suffix in list(InputFormat):
        return InputFormat(suffix)
    if shards and not suffix:
        return InputFormat.TFRECORD
    if not suffix and (path == STANDARD_STREAM or not path.is_file()):
        return InputFormat.JSON  # a pipe
    raise InputError(
        f"the name of {path} does not tell its format: pass --input-format {'|'.join(InputFormat)}"
    )


def output_format(path: Path, source: InputFormat) -> OutputFormat:
    suffix = _suffix(path.name)
    if suffix in list(OutputFormat):
        return OutputFormat(suffix)
    if not suffix:
        is_columnar = source in (InputFormat.JSON, InputFormat.NPZ)
        return OutputFormat.JSON if is_columnar else OutputFormat.JSONL
    raise InputError(f"{path} must end in .json, .jsonl or .npz, or else pass --format")
