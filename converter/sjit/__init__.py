"""The .sjit file: a converted model that stands alone. docs/formats.md gives its layout."""

from sparsejit.converter.sjit.container import FORMAT_VERSION, MAGIC
from sparsejit.converter.sjit.reader import read_sjit
from sparsejit.converter.sjit.writer import write_sjit

__all__ = ["FORMAT_VERSION", "MAGIC", "read_sjit", "write_sjit"]
