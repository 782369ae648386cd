import gzip
import io
import random
import tracemalloc

import pytest
import tensorflow as tf

from sparsejit.converter.errors import InputError
from sparsejit.converter.tf.files.checksums import crc32c, masked
from sparsejit.converter.tf.files.tfrecord import read_records, write_records

# The first length spells gzip's magic number, and the last record spans several chunks.
RECORDS = [b"g" * 0x8B1F, b"", b"\0a", random.Random(0).randbytes(2_500_000)]


def written(records, compress=False):
    file = io.BytesIO()
    write_records(file, records, compress)
    return file.getvalue()


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("records", [RECORDS, []], ids=["some", "none"])
def test_reading_what_tensorflow_writes(tmp_path, compression, records):
    with tf.io.TFRecordWriter(str(tmp_path / "f"), compression) as writer:
        for record in records:
            writer.write(record)
    assert list(read_records(tmp_path / "f")) == records


@pytest.mark.parametrize("bits", range(9, 15))
def test_zlib_with_a_smaller_window(tmp_path, bits):
    options = tf.io.TFRecordOptions("ZLIB", window_bits=bits)
    with tf.io.TFRecordWriter(str(tmp_path / "f"), options) as writer:
        writer.write(b"abc")
    assert list(read_records(tmp_path / "f")) == [b"abc"]


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_writing_what_tensorflow_reads(tmp_path, compression):
    write_records(tmp_path / "f", RECORDS, compress=bool(compression))
    dataset = tf.data.TFRecordDataset(str(tmp_path / "f"), compression)
    assert list(dataset.as_numpy_iterator()) == RECORDS


def test_a_pipe_that_trickles_concatenated_gzip_files():
    class Trickle(io.BytesIO):
        def read(self, size):
            return super().read(1)

    data = written([b"a", b"b"], True) + written([b"c"], True)
    assert list(read_records(Trickle(data))) == [b"a", b"b", b"c"]


def test_every_damaged_byte_is_reported_by_its_record():
    data, size = written([b"abcd"] * 3), 20
    for at in range(len(data)):
        flipped = data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]
        for damaged in [flipped, data[:at]] if at % size else [flipped]:
            good = []
            with pytest.raises(InputError, match=f"^record {at // size + 1} of"):
                good.extend(read_records(io.BytesIO(damaged)))
            assert good == [b"abcd"] * (at // size)


def test_other_bad_files(tmp_path):
    length = (10**15).to_bytes(8, "little")
    for data, cause in [
        (length + masked(crc32c(length)).to_bytes(4, "little"), "over the limit"),
        (written([b"a"], True)[:-2], "cut short"),
        (gzip.compress(b"name,age\nann,30\n"), "not a TFRecord file"),
        (b"x y\n1 2\n3 4\n5 6\n", "not a TFRecord file"),
    ]:
        with pytest.raises(InputError, match=cause):
            list(read_records(io.BytesIO(data)))
    with pytest.raises(InputError, match="No such file"):
        list(read_records(tmp_path / "absent"))


def test_memory_stays_flat_however_well_the_file_compresses():
    data = io.BytesIO(written([bytes(100_000)] * 400, compress=True))
    tracemalloc.start()
    try:
        assert sum(map(len, read_records(data))) == 40_000_000
        assert tracemalloc.get_traced_memory()[1] < 8_000_000
    finally:
        tracemalloc.stop()
