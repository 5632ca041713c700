"""Encodes and decodes Parquet pages of fixed-size float16 lists, and writes files from already encoded pages.

pyarrow processes a repetition level and a definition level for every list element, which is 75% of its time, and
cannot copy a compressed page from one file to another. The results here are standard Parquet: each column chunk is
one zstd data page (version 1) of PLAIN values, with a CRC-32. Field IDs are those of parquet-format's parquet.thrift.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rensou.storage.io.thrift import ThriftStruct, ThriftType, decode_struct, encode_struct, encode_varint

_I32, _I64, _LIST, _STRUCT = ThriftType.I32, ThriftType.I64, ThriftType.LIST, ThriftType.STRUCT
_MAGIC = b"PAR1"
_DATA_PAGE, _PLAIN, _RLE, _ZSTD, _FIXED_LEN_BYTE_ARRAY = 0, 0, 3, 6, 7  # values of Parquet's enums
_VALUE_DEFINITION_LEVEL = 3  # a non-null element of a nullable list


class DataPage(NamedTuple):
    data: bytes | memoryview  # the header, then the compressed body
    header_size: int
    uncompressed_body_size: int
    value_count: int
    has_checksum: bool


def encode_page(rows: NDArray[np.float16]) -> DataPage:
    """Encode each row of the two-dimensional array `rows` as one list."""
    row_count, list_size = rows.shape
    repetition_levels = (_encode_run(1, 0) + _encode_run(list_size - 1, 1)) * row_count
    levels = [repetition_levels, _encode_run(rows.size, _VALUE_DEFINITION_LEVEL)]
    body = b"".join([*(len(runs).to_bytes(4, "little") + runs for runs in levels), np.ascontiguousarray(rows).data])
    compressed_body = pa.compress(body, "zstd", asbytes=True)
    header = encode_struct(
        {
            1: (_I32, _DATA_PAGE),
            2: (_I32, len(body)),
            3: (_I32, len(compressed_body)),
            4: (_I32, _compute_crc(compressed_body)),
            5: (_STRUCT, {1: (_I32, rows.size), 2: (_I32, _PLAIN), 3: (_I32, _RLE), 4: (_I32, _RLE)}),
        }
    )
    return DataPage(header + compressed_body, len(header), len(body), rows.size, True)


def _encode_run(count: int, level: int) -> bytes:
    return encode_varint(count << 1) + bytes([level])


def _compute_crc(data: bytes | memoryview) -> int:
    return (zlib.crc32(data) ^ 1 << 31) - (1 << 31)  # as a signed 32-bit integer


def parse_page(chunk: memoryview) -> DataPage | None:
    """Return `chunk` as a page, or None unless it is exactly one PLAIN data page whose CRC, if any, matches."""
    try:
        header, header_size = decode_struct(chunk)
        page_type, body_size, compressed_size, details = (header[field_id][1] for field_id in (1, 2, 3, 5))
        value_count, encoding = details[1][1], details[2][1]
    except (ValueError, LookupError, TypeError):
        return None
    if (page_type, encoding, compressed_size) != (_DATA_PAGE, _PLAIN, len(chunk) - header_size):
        return None
    if 4 in header and header[4][1] != _compute_crc(chunk[header_size:]):
        return None
    return DataPage(chunk, header_size, body_size, value_count, 4 in header)


def decode_page(page: DataPage, shape: tuple[int, int]) -> NDArray[np.float16] | None:
    """Return the values of a zstd `page`, or None if it is corrupt or does not hold `shape` non-null values."""
    try:
        body = memoryview(pa.decompress(page.data[page.header_size :], page.uncompressed_body_size, "zstd"))
    except (OSError, ValueError):
        return None
    for _ in ("repetition levels", "definition levels"):
        body = body[4 + int.from_bytes(body[:4], "little") :]
    return np.frombuffer(body, "<f2").reshape(shape) if len(body) == 2 * shape[0] * shape[1] else None


class PageSplicingWriter:
    """Writes a Parquet file in which one list column comes from encoded pages. pyarrow encodes the other columns.

    Args:
        file: The output, positioned at its start. `write_footer` completes it.
        schema: The file's schema. Every other column has exactly one leaf.
        column: The name of the column of fixed-size float16 lists.
        options: Options of `pyarrow.parquet.ParquetWriter`, other than dictionary encoding and the page index.
    """

    def __init__(self, file: IO[bytes], schema: pa.Schema, column: str, options: Mapping[str, Any]) -> None:
        self._file, self._column, self._column_index = file, column, schema.get_field_index(column)
        self._options = {**options, "use_dictionary": False, "write_page_index": False}
        self._footer = self._encode_with_pyarrow(schema, [])[1]
        self._row_groups: list[bytes] = []
        self._offset = self.row_count = 0
        self._write(_MAGIC)

    def write_row_groups(self, tables: Sequence[pa.Table], pages: Sequence[DataPage]) -> None:
        """Write one row group from each of `tables`, which lack the list column, and the corresponding page."""
        data, footer = self._encode_with_pyarrow(tables[0].schema, tables)
        for row_group, page in zip(footer[4][1][1], pages, strict=True):
            row_count, group_offset = row_group[3][1], self._offset
            chunks: list[tuple[ThriftStruct, bytes | memoryview | None]] = [
                (chunk[3][1], None) for chunk in row_group[1][1][1]
            ]
            chunks.insert(self._column_index, (self._build_column_metadata(page), page.data))
            for metadata, page_data in chunks:
                source_offset, size = metadata[9][1], metadata[7][1]
                metadata[9] = _I64, self._offset  # data_page_offset
                self._write(page_data or data[source_offset : source_offset + size])
            fields: ThriftStruct = {
                1: (_LIST, (_STRUCT, [{2: (_I64, 0), 3: (_STRUCT, metadata)} for metadata, _ in chunks])),  # columns
                2: (_I64, sum(metadata[6][1] for metadata, _ in chunks)),  # total_byte_size
                3: (_I64, row_count),
                5: (_I64, group_offset),  # file_offset
                6: (_I64, self._offset - group_offset),  # total_compressed_size
            }
            self._row_groups.append(encode_struct(fields))
            self.row_count += row_count

    def write_footer(self) -> None:
        footer = encode_struct(self._footer | {3: (_I64, self.row_count), 4: (_LIST, (_STRUCT, self._row_groups))})
        self._write(footer + len(footer).to_bytes(4, "little") + _MAGIC)

    def _write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._offset += len(data)

    def _build_column_metadata(self, page: DataPage) -> ThriftStruct:
        return {
            1: (_I32, _FIXED_LEN_BYTE_ARRAY),
            2: (_LIST, (_I32, [_PLAIN, _RLE])),
            3: (_LIST, (ThriftType.BINARY, [self._column.encode(), b"list", b"element"])),  # path_in_schema
            4: (_I32, _ZSTD),
            5: (_I64, page.value_count),
            6: (_I64, page.header_size + page.uncompressed_body_size),
            7: (_I64, len(page.data)),
            9: (_I64, 0),
        }

    def _encode_with_pyarrow(self, schema: pa.Schema, tables: Sequence[pa.Table]) -> tuple[memoryview, ThriftStruct]:
        """Return a Parquet file with one row group per table, and its FileMetaData."""
        stream = pa.BufferOutputStream()
        with pq.ParquetWriter(stream, schema, **self._options) as writer:
            for table in tables:
                writer.write_table(table)
        data = memoryview(stream.getvalue()).cast("B")
        return data, decode_struct(data, len(data) - 8 - int.from_bytes(data[-8:-4], "little"))[0]
