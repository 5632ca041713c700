import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from rensou.cli import app
from rensou.cli.progress import ProgressDisplay
from tests.support.media.recordings import generate_lines, read_table_rows, write_recording, write_subtitles


@pytest.mark.parametrize("command", sorted(typer.main.get_command(app).commands))
def test_every_command_help_has_an_example(cli, command):
    assert f"rensou {command}" in cli(command, "--help").out.partition("Example")[2]


def test_help_imports_no_heavy_modules():
    command = [sys.executable, "-X", "importtime", "-m", "rensou", "--help"]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pyarrow", "torch", "apache_beam"}


def test_demo_prints_pairs_and_next_commands(cli, demo_run):
    directory, stdout = demo_run
    pairs = read_table_rows(directory / "dataset", "pairs")
    assert sum(pair["utterance"] in stdout and pair["response"] in stdout for pair in pairs) >= 4
    assert "cosine" in stdout
    report_line, chat_line = stdout.splitlines()[-2:]
    assert Path(report_line.split()[-1]).read_text().startswith("<!")
    assert chat_line.endswith(f"rensou serve {directory / 'run'}")
    info = cli("info", directory / "dataset", "--json", "--recordings").json
    assert (info["pairs"], set(info["pairs_by_genre"])) == (len(pairs), {"news", "drama"})
    assert [row["path"] for row in info["recording_rows"]] == [
        row["path"] for row in read_table_rows(directory / "dataset", "recordings")
    ]


def test_turns_output_matches_stored_turns(cli, demo_dataset):
    recording = read_table_rows(demo_dataset, "recordings")[0]
    stored_turns = [
        turn for turn in read_table_rows(demo_dataset, "turns") if turn["recording_id"] == recording["recording_id"]
    ]
    expected = [turn | {"genre": recording["genre"], "split": None} for turn in stored_turns]  # a file has no split
    assert [json.loads(line) for line in cli("turns", recording["path"]).out.splitlines()] == expected


def test_captions_output_is_readable_without_file_extension(cli, tmp_path):
    (tmp_path / "saved").write_text(cli("captions", write_recording(tmp_path / "a.ts")).out)
    turns = [json.loads(line) for line in cli("turns", tmp_path / "saved").out.splitlines()]
    assert [(turn["speaker"], turn["text"]) for turn in turns] == list(
        zip(["佐藤", "鈴木"] * 2, generate_lines(0), strict=True)
    )
    assert {turn["first_frame"] for turn in turns} == {None}


def test_japanese_prints_under_c_locale(tmp_path):
    subtitles = write_subtitles(tmp_path / "a.vtt", ["こんにちは。"])
    c_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    stdout = subprocess.check_output([sys.executable, "-m", "rensou", "turns", subtitles], env=os.environ | c_locale)
    assert json.loads(stdout)["text"] == "こんにちは。"


def test_escape_sequences_in_file_names_are_sanitised(cli, tmp_path):
    message = cli("turns", tmp_path / "\x1b[2J[red].ts", status=1).err
    assert "\x1b" not in message
    assert "[red].ts: The file does not exist" in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_drcs_table_values_are_parsed_as_strings(tmp_path, encoding):
    from rensou.cli.settings import parse_overrides

    (tmp_path / "glyphs.yaml").write_text(f"# 外字\r\n{'AB' * 16}: 髙\r\n{'01' * 16}: no\r\n", encoding=encoding)
    assert parse_overrides(drcs=tmp_path / "glyphs.yaml") == {"drcs": {"ab" * 16: "髙", "01" * 16: "no"}}


def test_progress_without_terminal_logs_lines_with_remaining_time(monkeypatch, capsys):
    clock = iter([0, 2, 3, 12])
    monkeypatch.setattr("rensou.cli.progress.time", type("Time", (), {"monotonic": clock.__next__}))
    with ProgressDisplay() as display:
        for completed in (1, 3, 4, 13):
            display.report_progress("Features", completed, 100, "frames")
    assert capsys.readouterr().err == "Features: 3%, frames, 0:01:37 left\nFeatures: 13%, frames, 0:01:27 left\n"


def test_progress_on_terminal_draws_a_bar(demo_dataset):
    master_fd, slave_fd = pty.openpty()
    command = [sys.executable, "-m", "rensou", "verify", demo_dataset]
    subprocess.run(command, stderr=slave_fd, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}, check=True)
    assert "━" in os.read(master_fd, 1 << 16).decode()
