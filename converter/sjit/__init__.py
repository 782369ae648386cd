"""The .sjit file: a converted model that stands alone. docs/formats.md gives its layout."""

from converter.sjit.container import FORMAT_VERSION, MAGIC
from converter.sjit.reader import read_sjit
from converter.sjit.writer import write_sjit

__all__ = ["FORMAT_VERSION", "MAGIC", "read_sjit", "write_sjit"]
