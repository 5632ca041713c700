import numpy as np

from rensou.storage.io.parquet_pages import decode_page, encode_page, parse_page

ROWS = np.random.default_rng(0).standard_normal((3, 20)).astype(np.float16)


def read_rows(data, shape=ROWS.shape):
    page = parse_page(memoryview(data))
    return page and decode_page(page, shape)


def test_page_decodes_only_to_its_own_shape():
    data = encode_page(ROWS).data
    np.testing.assert_array_equal(read_rows(data), ROWS)
    assert read_rows(data, (4, 20)) is None


def test_no_flipped_bit_or_truncation_yields_other_values():
    data = encode_page(ROWS).data
    for bit_index in range(8 * len(data)):
        corrupt_data = (int.from_bytes(data) ^ 1 << bit_index).to_bytes(len(data))
        assert (rows := read_rows(corrupt_data)) is None or np.array_equal(rows, ROWS)
    assert all(read_rows(data[:length]) is None for length in range(len(data)))
