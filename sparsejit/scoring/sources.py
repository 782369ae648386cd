"""An input file or pipe, read as a request or as a stream of records."""

import codecs
import contextlib
import gzip
import io
import json
import os
import stat
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from sparsejit.converter import serving
from sparsejit.converter.errors import InputError
from sparsejit.converter.tf.files.tfrecord import read_records
from sparsejit.scoring.csv_rows import read_csv
from sparsejit.scoring.documents import Document, named
from sparsejit.scoring.fields import Note
from sparsejit.scoring.formats import STANDARD_STREAM, InputFormat, TextOptions
from sparsejit.scoring.layout import Layout
from sparsejit.scoring.records import LONGEST_LINE, Record, bad_record


class Source:
    def __init__(self, path: Path, format: InputFormat, options: TextOptions) -> None:
        self.format, self._options = format, options
        self._owned = path != STANDARD_STREAM
        self.name = str(path) if self._owned else "the standard input"
        try:
            self.file: Any = path.open("rb") if self._owned else sys.stdin.buffer
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        status = os.fstat(self.file.fileno())
        self._size = status.st_size if stat.S_ISREG(status.st_mode) else 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._owned:
            self.file.close()

    def fraction_read(self) -> float | None:
        return self.file.tell() / self._size if self._size else None

    def document(self) -> Document:
        with self._text() as text:
            return Document(text.read(), self.name)

    def records(self, layout: Layout, note: Note) -> Iterator[Record]:
        if self.format == InputFormat.TFRECORD:
            return map(Record, read_records(self.file))
        if self.format == InputFormat.CSV:
            return read_csv(self._lines(), self.name, layout, self._options, note)
        return self._json_lines(layout.lone)

    def _json_lines(self, lone: str | None) -> Iterator[Record]:
        filled = ((n, text) for n, text in enumerate(self._lines(), 1) if not text.isspace())
        for number, (line, text) in enumerate(filled, 1):
            try:
                row = serving.parse_json(text.rstrip(), "it")
            except InputError as error:
                cause = str(error).replace("line 1 column", "column")
                raise bad_record(self.name, number, line, cause) from None
            yield Record(named(row, lone), line)

    def _lines(self) -> Iterator[str]:
        with self._text() as text:
            while line := text.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise InputError(f"{self.name} has a line of over {LONGEST_LINE:,} characters")
                yield line

    @contextlib.contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        stream, encoding = self.file, self._options.encoding
        try:
            if stream.peek(2).startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=stream)
            if encoding is None or codecs.lookup(encoding).name == "utf-8":
                encoding = json.detect_encoding(stream.peek(4)[:4])
            text = io.TextIOWrapper(stream, encoding, newline="")
        except LookupError:
            raise InputError(f"there is no text encoding {encoding!r}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name} cannot be decompressed: {error}") from None
        try:
            yield text
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name} cannot be decompressed: {error}") from None
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not {encoding} text{_near(error)}: "
                "pass --encoding, such as cp1252 for a file from Windows"
            ) from None
        finally:
            if not text.closed:
                text.detach()  # or it would close the file, whose position shows the progress


def _near(error: UnicodeError) -> str:
    if not isinstance(error, UnicodeDecodeError):
        return ""
    return f" (near {error.object[max(error.start - 12, 0) : error.end + 12]!r})"
