import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rensou.storage.io.thrift import ThriftType, decode_struct, encode_struct


def test_parquet_footer_is_encoded_back_to_the_same_bytes(tmp_path):
    table = pa.table({"number": pa.array(range(-20, 20), pa.int8()), "text": ["あ" * 50] * 40})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2)  # over 15 row groups, for the long list header
    data = (tmp_path / "a.parquet").read_bytes()
    footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
    fields, end_offset = decode_struct(footer)
    assert (fields[3], len(fields[4][1][1]), end_offset) == ((ThriftType.I64, 40), 20, len(footer))
    assert encode_struct(fields) == footer


def test_negative_integer_and_distant_field_id_match_specification():
    fields = {1: (ThriftType.I32, -65), 100: (ThriftType.TRUE, None)}
    data = bytes([0x15, 0x81, 0x01, 0x01, 0xC8, 0x01, 0x00])
    assert (encode_struct(fields), decode_struct(data)) == (data, (fields, len(data)))


@pytest.mark.parametrize("data", [b"", b"\x15\x81", b"\x1f\0", b"\x19\xf1\xff\xff\xff\xff\x0f\0"])
def test_malformed_data_raises(data):
    with pytest.raises((ValueError, IndexError)):
        decode_struct(data)
