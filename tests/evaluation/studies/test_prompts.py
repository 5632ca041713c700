import pytest

from rensou.evaluation.studies.prompts import read_prompts
from rensou.schemas.errors import InputError


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "雪が降りますか,今日は\r\n\r\n電車が来ましたね\r\n電車が来ましたね\r\n".encode("cp932")),
        ("p.csv", 'id,Utterance\n1,"雪が降りますか,今日は"\n2,電車が来ましたね\n'.encode("utf-8-sig")),
        ("p.jsonl", '{"utterance": "雪が降りますか,今日は"}\n{"candidates": ["電車が来ましたね", "来た"]}\n'.encode()),
    ],
)
def test_prompts_are_read_from_text_csv_and_jsonl(trained_run, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    items = read_prompts(str(tmp_path / name), trained_run)
    assert [item.utterance for item in items] == ["雪が降りますか,今日は", "電車が来ましたね"]
    assert read_prompts(str(tmp_path / name), trained_run, 1) == items[:1]


@pytest.mark.parametrize(
    ("content", "message"),
    [("\n \n", "no utterance"), ("a\n" + "a " * 1001, "Line 2"), ("\n".join(map(str, range(2001))), "`items`")],
    ids=["empty", "long", "many"],
)
def test_invalid_prompt_file_is_rejected(trained_run, tmp_path, content, message):
    (tmp_path / "p.txt").write_text(content)
    with pytest.raises(InputError, match=rf"p\.txt: .*{message}"):
        read_prompts(str(tmp_path / "p.txt"), trained_run)
