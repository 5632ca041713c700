import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rensou.schemas.errors import InputError
from rensou.storage.io.tabular import MalformedRowError, NotTextError, TableReader, read_rows
from rensou.storage.io.text import SPREADSHEET_ENCODINGS

PAIRS = [("トイレはどこですか", "階段の左側です。"), ('"Hi", he said', "一行目\n二行目"), ("ありがとう", "a\tb;c")]


def format_table(delimiter=",", header=("utterance", "response"), **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **dialect).writerows([header, *PAIRS])
    return text.getvalue()


def format_parquet(header=("utterance", "response")):
    columns = dict(zip(header, zip(*PAIRS, strict=True), strict=True)) | {"utterance.id": [1, 2, 3]}
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


def format_workbook(*sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for index, rows in enumerate(sheets):
        sheet = workbook.create_sheet(str(index))
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def read_pairs(tmp_path, data):
    (path := tmp_path / "pairs").write_bytes(data.encode() if isinstance(data, str) else data)
    return [(row["utterance"], row["response"]) for _, row in read_rows(str(path), ["utterance"])]


JSON_LINES = "".join(
    json.dumps({"Utterance": utterance, "response": response}) + "\r\n\n" for utterance, response in PAIRS
)
FILE_VARIANTS = {
    "csv": format_table(),
    "semicolons": format_table(";"),
    "spreadsheet tsv": format_table("\t"),
    "all quoted": format_table("\t", quoting=csv.QUOTE_ALL),
    "bom": format_table().encode("utf-8-sig"),
    "shift jis": format_table().encode("cp932"),
    "euc": format_table().encode("euc_jp"),
    "utf-16": format_table("\t").encode("utf-16"),
    "gzip": gzip.compress(format_table().encode()),
    "title and blank rows": "My pairs,\n,\n" + format_table() + ",\n\n",
    "excel sep directive": "sep=;\r\n" + format_table(";"),
    "header case and width": format_table(header=(" Utterance", "ＲＥＳＰＯＮＳＥ ")),
    "repeated header": format_table() + "\ufeffutterance,response\r\n",
    "parquet": format_parquet(),
    "parquet header case": format_parquet(("Utterance", "RESPONSE")),
    "xlsx": format_workbook([("utterance", "response"), *PAIRS]),
    "xlsx with notes, title and blank rows": format_workbook(
        [["notes"]], [["My pairs"], [], (None, "Utterance", "Response"), *((None, *pair) for pair in PAIRS), [], [" "]]
    ),
    "json lines": JSON_LINES,
    "json lines, gzipped with a bom": gzip.compress(JSON_LINES.encode("utf-8-sig")),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_all_formats_and_encodings_yield_same_rows(tmp_path, name):
    assert read_pairs(tmp_path, FILE_VARIANTS[name]) == PAIRS


@pytest.mark.parametrize(
    "pairs",
    [[('"Hi" he said', "ok"), ("a", '"b"')], [("a", '" opens'), ("b", 'closes "')], [("NA", "null"), ("007", "#1")]],
)
def test_unquoted_tsv_cells_are_read_verbatim(tmp_path, pairs):
    assert (
        read_pairs(
            tmp_path, "utterance\tresponse\n" + "".join(f"{utterance}\t{response}\n" for utterance, response in pairs)
        )
        == pairs
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp932", "iso2022_jp"])
@pytest.mark.parametrize("ascii_row_count", [0, 500])
def test_file_larger_than_encoding_sample_is_read_completely(tmp_path, monkeypatch, encoding, ascii_row_count):
    monkeypatch.setattr("rensou.storage.io.text._SAMPLE_BYTES", 301)
    text = "utterance\tresponse\n" + "a\tb\n" * ascii_row_count + "トイレはどこですか\t階段の左側です。\n" * 100
    assert read_pairs(tmp_path, text.encode(encoding)) == [("a", "b")] * ascii_row_count + [PAIRS[0]] * 100


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "empty"),
        ("question,answer\na,b\n", "no column named utterance"),
        ("utterance,response,response\na,b,c\n", "two columns named response"),
        ("utterance,response\na,b\nwell, yes,no\n", "Line 3 .*3 cells"),
        ('utterance,response\na,b\n"open,b\nc,d\n', "Line 3 cannot be read"),
        ('{"utterance": "a", "response": "b"}\n{"utterance"\n', "Line 2 is not JSON"),
        ('{"utterance": "a", "response": "b"}\n[1]\n', "Line 2 is not a JSON object"),
        (gzip.compress(format_table().encode())[:-12], "gzip data is truncated"),
        (b"PK\x03\x04\x14\0\0\0\x08\0", "not an .xlsx workbook"),
        (b"RIFF\x24\0\0\0WAVEfmt \x10\0\0\0", "not text"),
        (format_parquet()[:-9], "Parquet file is truncated"),
        (format_workbook([["question"]]), "No sheet has a column named utterance"),
        (format_workbook([["utterance"]], [["Utterance"]]), "The sheets 0, 1 each have pairs"),
        (format_workbook([["utterance", "Utterance"]]), "two columns named utterance"),
        ("utterance,response\n" + "a" * 2**21, "Line 2 has over"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_invalid_file_raises_input_error_with_cause(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        read_pairs(tmp_path, data)


def open_spreadsheet(data):
    return TableReader(data, ["model", "judge"], strict=False, encodings=SPREADSHEET_ENCODINGS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp932"])
def test_reader_selects_best_matching_header_and_numbers_rows(encoding):
    reader = open_spreadsheet('Model\n\nMODEL;"free\ntext";Judge\nsmt;"a\nb";髙橋\n;;\nstep3\n'.encode(encoding))
    assert (reader.header, reader.header_row_number) == (["model", "free\ntext", "judge"], 3)
    assert list(reader) == [
        (5, 4, {"model": "smt", "free\ntext": "a\nb", "judge": "髙橋"}),
        (8, 6, {"model": "step3", "free\ntext": "", "judge": ""}),
    ]


def test_reader_reports_row_number_of_malformed_row():
    with pytest.raises(MalformedRowError, match="Line 4") as error_info:
        list(open_spreadsheet(b'model,judge\n"a\nb",c\nd,e,f\n'))
    assert (error_info.value.row_number, error_info.value.reason) == (3, "3 cells, but the header has 2 columns")


def test_reader_accepts_empty_file_and_rejects_workbook():
    reader = open_spreadsheet(b"")
    assert (reader.header, list(reader)) == ([], [])
    with pytest.raises(NotTextError):
        open_spreadsheet(b"PK\x03\x04 workbook")
