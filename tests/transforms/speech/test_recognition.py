import pytest

from rensou.schemas.errors import InputError
from rensou.transforms.speech.recognition import RecognitionTask, SpeechRecogniser, read_tasks, recognise_inputs
from tests.support.models.pair_files import write_tsv
from tests.transforms.speech.tones import write_tone

JULIUS_OUTPUT = """\
STAT: include config: main.jconf
Stat: adin_file: input speechfile: a.wav
pass1_best:  駅 は
sentence1:  駅 は どこ 。
wseq1: <s> 駅+名詞 は+助詞 どこ+代名詞 </s>
score1: -3041.5
sentence2:  液 は どこ 。
Stat: adin_file: input speechfile: b.wav
<search failed>
Stat: adin_file: input speechfile: c.wav
sentence1: <s> good day </s>
"""


@pytest.mark.parametrize("encoding", ["utf-8", "euc_jp", "cp932"])
def test_julius_output_yields_one_task_per_utterance(tmp_path, encoding):
    (path := tmp_path / "julius.log").write_bytes(JULIUS_OUTPUT.encode(encoding))
    assert read_tasks(str(path)) == [
        RecognitionTask({"audio": "a.wav", "candidates": ["駅はどこ。", "液はどこ。"]}),
        RecognitionTask({"audio": "b.wav", "candidates": []}),
        RecognitionTask({"audio": "c.wav", "candidates": ["good day"]}),
    ]
    assert read_tasks(str(path), pretokenized=True)[0].row["candidates"][0] == "駅 は どこ 。"


def test_table_task_preserves_cells_and_resolves_relative_audio_path(tmp_path):
    audio_path = write_tone(tmp_path / "a.wav", 1)
    table_path = write_tsv(tmp_path / "t.tsv", [("a.wav", "ひだりです", "007")], ("audio", "response", "Note"))
    assert read_tasks(str(table_path)) == [
        RecognitionTask({"audio": "a.wav", "response": "ひだりです", "Note": "007"}, audio_path, "ja")
    ]
    assert read_tasks(audio_path) == [RecognitionTask({"audio": audio_path}, audio_path)]


def test_batch_recognition_reports_input_errors_and_continues(tmp_path, monkeypatch):
    monkeypatch.setattr(SpeechRecogniser, "recognise_file", lambda *_: [])
    (julius_path := tmp_path / "julius.log").write_text(JULIUS_OUTPUT, encoding="utf-8")
    audio_path, progress_calls = write_tone(tmp_path / "a.wav", 1), []
    paths = [str(julius_path), str(tmp_path), audio_path]
    error_result, *results = recognise_inputs(
        paths, SpeechRecogniser(), nbest=1, on_progress=lambda *counts: progress_calls.append(counts)
    )
    assert (error_result.path, error_result.row) == (str(tmp_path), None)
    assert "is a directory" in str(error_result.error)
    assert [result.row["candidates"] for result in results] == [["駅はどこ。"], [], ["good day"], []]
    assert [result.no_speech for result in results] == [False, False, False, True]
    assert progress_calls == [(3, 4)]


def test_utterance_errors_are_prefixed_with_the_path(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"missing\.wav: The file cannot be read"):
        SpeechRecogniser().recognise_utterance(str(tmp_path / "missing.wav"))
    monkeypatch.setattr(SpeechRecogniser, "recognise_file", lambda *_: [])
    with pytest.raises(InputError, match=r"^a\.wav: No speech was detected"):
        SpeechRecogniser().recognise_utterance("a.wav")
