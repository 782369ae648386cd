"""TFRecord files. A record is its length, that length's checksum, its data and their checksum."""

import contextlib
import functools
import gzip
import itertools
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, TypeAlias

from sparsejit.converter import limits
from sparsejit.converter.errors import InputError
from sparsejit.converter.tf.files.checksums import crc32c, masked

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_CHUNK_BYTES = 1 << 20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_DAMAGED = "the file is damaged, or is not a TFRecord file"


def read_records(source: File) -> Iterator[bytes]:
    """Stream the records of a plain, gzip or zlib file, or of an open one such as a pipe.

    All the records before a bad one are yielded. Errors count records from 1.
    """
    done = 0
    try:
        with _opened(source, "rb") as file:
            for record in _split(_plain_chunks(file)):
                yield record
                done += 1
    except (InputError, zlib.error) as error:
        cause = error if isinstance(error, InputError) else f"it cannot be decompressed: {_DAMAGED}"
        raise InputError(f"record {done + 1} of {_name(source)}: {cause}") from None
    except OSError as error:
        raise InputError(f"cannot read {_name(source)}: {error.strerror or error}") from None


def write_records(target: File, records: Iterable[bytes], compress: bool = False) -> None:
    """Write a TFRecord file, gzipped if `compress`."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(_opened(target, "wb"))
        write = file.write
        if compress:
            packed = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
            write = stack.enter_context(packed).write
        for record in records:
            header = _HEADER.pack(len(record), _length_checksum(len(record)))
            write(b"".join((header, record, _FOOTER.pack(masked(crc32c(record))))))


def _opened(file: File, mode: str) -> contextlib.AbstractContextManager[IO[bytes]]:
    return open(file, mode) if isinstance(file, str | os.PathLike) else contextlib.nullcontext(file)


def _name(file: File) -> str:
    return str(file if isinstance(file, str | os.PathLike) else getattr(file, "name", "the input"))


@functools.lru_cache(maxsize=4096)
def _length_checksum(length: int) -> int:
    return masked(crc32c(length.to_bytes(8, "little")))


def _plain_chunks(file: IO[bytes]) -> Iterator[bytes]:
    head = b""
    while len(head) < _HEADER.size and (more := file.read(_HEADER.size - len(head))):
        head += more
    chunks = itertools.chain([head], iter(lambda: file.read(_CHUNK_BYTES), b""))
    # A record's length can spell gzip's magic number, so the checksum decides first.
    if len(head) == _HEADER.size:
        length, checksum = _HEADER.unpack(head)
        if checksum == _length_checksum(length):
            return chunks
    # A zlib header names deflate and a window of any size, and is a multiple of 31.
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0
    return _inflate(chunks) if is_zlib or head.startswith(b"\x1f\x8b") else chunks


def _inflate(chunks: Iterable[bytes]) -> Iterator[bytes]:
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    for chunk in chunks:
        while chunk:
            if stream.eof:  # gzip files may be concatenated
                stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield stream.decompress(chunk, _CHUNK_BYTES)
            chunk = stream.unused_data if stream.eof else stream.unconsumed_tail
    yield stream.flush()
    if not stream.eof:
        raise InputError("the compressed file is cut short")


def _split(chunks: Iterable[bytes]) -> Iterator[bytes]:
    read_header, read_footer = _HEADER.unpack_from, _FOOTER.unpack_from
    header_size, footer_size = _HEADER.size, _FOOTER.size
    pending: list[bytes] = []
    held, needed = 0, header_size
    for chunk in chunks:
        pending.append(chunk)
        held += len(chunk)
        if held < needed:  # joining a long record chunk by chunk would take quadratic time
            continue
        data, at, needed = b"".join(pending), 0, header_size
        while at + header_size <= held:
            length, checksum = read_header(data, at)
            if checksum != _length_checksum(length):
                raise InputError(f"its length fails its checksum: {_DAMAGED}")
            end = at + header_size + length
            if end + footer_size > held:
                limits.check_allocation([length], 1)
                needed = header_size + length + footer_size
                break
            record = data[at + header_size : end]
            if masked(crc32c(record)) != read_footer(data, end)[0]:
                raise InputError("its data fails its checksum")
            yield record
            at = end + footer_size
        pending, held = [data[at:]], held - at
    if held:
        raise InputError("the file is cut short")
