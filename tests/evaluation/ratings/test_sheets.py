import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rensou.evaluation.ratings.forms import APPROPRIATE_FORM, CRITERIA_FORM, Rating
from rensou.evaluation.ratings.sheets import format_ratings, read_ratings
from rensou.schemas.errors import InputError

HEADER = "model,item,judge,fluent,coherent,context_dependent,informative\n"
CANONICAL_CSV = HEADER + "提案,1,髙橋,2,1,0,2\nseq2seq,1,髙橋,0,1,2,1\n"
EXPECTED = [Rating("提案", "1", "髙橋", 1, (2, 1, 0, 2)), Rating("seq2seq", "1", "髙橋", 1, (0, 1, 2, 1))]


def write_and_read(tmp_path, *contents):
    paths = [tmp_path / f"{index}.csv" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_ratings(paths)


DIALECTS = {
    "semicolons": CANONICAL_CSV.replace(",", ";"),
    "sep directive": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "BOM": CANONICAL_CSV.encode("utf-8-sig"),
    "Shift_JIS": CANONICAL_CSV.replace("\n", "\r\n").encode("cp932"),
    "UTF-16 TSV": CANONICAL_CSV.replace(",", "\t").encode("utf-16"),
    "CR line endings": CANONICAL_CSV.replace("\n", "\r"),
    "blank rows": "\n,,,\n" + CANONICAL_CSV.replace("\n", "\n,,,,,,\n\n"),
    "title": "Ratings; second round, final\n\n" + CANONICAL_CSV,
    "header variants": CANONICAL_CSV.replace(
        HEADER, "Model, ITEM, Judge,Fluent,Coherent,Context-Dependent,Informative\n"
    ),
    "decimals": CANONICAL_CSV.replace(",", ";").replace(";2", ";2,0"),
    "exponents": CANONICAL_CSV.replace(",2", ",2.00E+00"),
    "full width": CANONICAL_CSV.replace(",2", ",２"),
    "other columns": CANONICAL_CSV.replace(HEADER, HEADER[:-1] + ",comment,,\n").replace("0,2\n", '0,2,"a,\nb",,\n'),
    "concatenated files": CANONICAL_CSV.replace("seq2seq", "\ufeff" + HEADER + "seq2seq"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_spreadsheet_dialect_parses_like_canonical_csv(tmp_path, dialect):
    sheet = write_and_read(tmp_path, DIALECTS[dialect])
    assert (sheet.form, sheet.ratings) == (CRITERIA_FORM, EXPECTED)


@pytest.mark.parametrize("row_count", [1, 40])
@pytest.mark.parametrize(
    ("judge", "encoding"),
    [*((name, "cp1252") for name in ("Zoé", "François", "Søren")), *((name, "cp932") for name in ("田中", "森"))],
)
def test_encoding_is_detected_from_one_name(tmp_path, judge, encoding, row_count):
    text = HEADER + "".join(f"m,{item},{judge},1,1,1,1\n" for item in range(row_count))
    assert write_and_read(tmp_path, text.encode(encoding)).ratings[0].judge == judge


def test_appropriate_form_accepts_any_column_order_and_booleans(tmp_path):
    sheet = write_and_read(tmp_path, "natural,judge,informative,item,model\nTRUE,a,0,7,smt\n,a,,8,smt\n")
    assert (sheet.form, sheet.ratings, sheet.unrated_row_count) == (
        APPROPRIATE_FORM,
        [Rating("smt", "7", "a", 1, (0, 1))],
        1,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CANONICAL_CSV + "\nm,2,a,2,3,0,0\n", 'row 5: coherent is "3"; expected an integer from 0 to 2'),
        (HEADER + "m,2,a,-1,0,0,0\n", 'row 2: fluent is "-1"'),
        (HEADER + "m,2,a,1.5,0,0,0\n", 'row 2: fluent is "1.5"'),
        (HEADER + "m,2,a,TRUE,0,0,0\n", 'row 2: fluent is "TRUE"'),
        (HEADER + "m,2,a,1,1,1\n", "row 2: informative is empty"),
        (HEADER + ",2,a,1,1,1,1\n", "row 2: model is empty"),
        (HEADER + "m,2,a,1,1,1,1,1\n", "row 2: .*8 cells, but the header has 7 columns"),
        ("model,item,judge,informative,natural\nm,1,a,2,1\n", 'row 2: informative is "2".* 0 to 1'),
        ("model,item,judge,informative,natural,rank\nm,1,a,1,1,0\n", 'row 2: rank is "0"'),
        (CANONICAL_CSV + "SEQ2SEQ.,1,髙橋,0,1,2,1\n", "row 4: .* already rated this reply, in row 3"),
        (HEADER.replace("coherent", "logical"), "lacks coherent"),
        (HEADER.replace("\n", ",Fluent\n"), "duplicate column fluent"),
        ("", "lacks model"),
        (b"PK\x03\x04 a workbook", "save it as CSV"),
    ],
)
def test_invalid_file_raises_error_with_row_number(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"0\.csv.*{message}"):
        write_and_read(tmp_path, content)


def test_files_are_merged_only_if_forms_match(tmp_path):
    assert len(write_and_read(tmp_path, CANONICAL_CSV, CANONICAL_CSV.replace("髙橋", "森")).ratings) == 4
    with pytest.raises(InputError, match="different forms"):
        write_and_read(tmp_path, CANONICAL_CSV, "model,item,judge,informative,natural\n")


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.text("=+-@＝'\";,\t\n 1a森<", min_size=1, max_size=6).filter(lambda name: name == name.strip()))
def test_names_are_escaped_as_non_formulas_and_round_trip(tmp_path_factory, name):
    ratings = [Rating(name, name, name, 2, (1, 0))]
    data = format_ratings(APPROPRIATE_FORM, ratings, include_rank=True)
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=delimiter)
        assert not [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@＝"))]
    assert write_and_read(tmp_path_factory.getbasetemp(), data).ratings == ratings
