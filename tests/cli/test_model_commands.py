import json
import socket
import subprocess
import sys

import pytest

from tests.support.commands import COMMAND, run_rensou
from tests.support.datasets.written_datasets import write_dataset
from tests.support.models.pair_files import GUIDANCE_PAIRS, write_tsv


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("training")
    result = run_rensou(
        "train", "retrieval", write_tsv(directory / "pairs.tsv", GUIDANCE_PAIRS), "-o", directory / "run"
    )
    assert "responses 3" in result.stdout
    return directory / "run"


def test_reply_prints_one_line_per_input_line(run):
    lines = ["\ufeffさようなら\r".encode(), b"", "駅".encode("cp932"), b"a " * 2000, "駅\u2028まで".encode()]
    result = subprocess.run([*COMMAND, "reply", run], input=b"\n".join(lines), capture_output=True)
    assert result.stdout.decode() == "またどうぞ。\n\n\n\n歩いて十分です。\n"
    assert [line[:14] for line in result.stderr.decode().splitlines()] == ["stdin, line 3:", "stdin, line 4:"]
    assert result.returncode == 1


def test_reply_is_flushed_before_next_line_is_read(run):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*COMMAND, "reply", run, "--jsonl", "--json", "-k", "2"], **pipes) as process:
        for utterance, response in GUIDANCE_PAIRS:
            print(json.dumps({"candidates": ["えっと", utterance]}), file=process.stdin, flush=True)
            replies = json.loads(process.stdout.readline())["replies"]
            assert (len(replies), replies[0]["text"]) == (2, response)
    assert process.returncode == 0


def trace_imports(*arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rensou", *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0
    return result.stdout, {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_retrieval_explanation_does_not_import_torch(run):
    stdout, modules = trace_imports("reply", run, "トイレどこ", "--explain")
    assert stdout.startswith("階段の左です！\n  トイレ は どこ です か →")
    assert "numba" in modules
    assert "torch" not in modules


def test_train_help_imports_no_heavy_modules():
    stdout, modules = trace_imports("train", "--help")
    assert "step3" in stdout
    assert not modules & {"torch", "numpy", "pyarrow", "numba"}


def test_usage_error_prints_one_line_and_exits_with_status_2(run):
    assert (
        run_rensou("reply", run, "駅", "--associations", status=2).stderr
        == "retrieval does not support --associations: use --model step3.\n"
    )
    assert "is not a run" in run_rensou("evaluate", run.parent, status=2).stderr


def test_recognize_continues_after_unreadable_input(tmp_path):
    (julius_log := tmp_path / "a.out").write_text("sentence1: a\nsentence2: b\nsentence3: c\n")
    result = run_rensou("recognize", tmp_path / "none.wav", julius_log, "-n", 2, status=1)
    assert json.loads(result.stdout) == {"candidates": ["a", "b"]}
    assert "none.wav: The file cannot be read" in result.stderr


def test_all_stages_train_and_evaluate_on_two_ranks(tmp_path):
    recordings = [{"texts": ["あめ", "かさ", "ゆき", "そり"] * 3, "split": split} for split in ("train", "dev", "test")]
    dataset, run = write_dataset(tmp_path / "dataset", recordings)[0].root, tmp_path / "run"
    torchrun_command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    result = subprocess.run(
        [
            *torchrun_command,
            f"--master-port={find_free_port()}",
            "-m",
            "rensou",
            "train",
            "all",
            dataset,
            "-o",
            run,
            "--epochs=1",
            "--no-tune",
            "--device=cpu",
        ],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    stages = ["seq2seq", "step1", "step2", "step3", "smt", "retrieval"]
    assert [line.split()[0] for line in result.stdout.splitlines() if "Gloo" not in line] == stages
    assert result.stderr.count("Pairs: 11 train, 11 dev, 11 test") == 1
    assert "none: they need pairs from 2 or more recordings" in run_rensou("evaluate", run).stdout
    models = json.loads((run / "evaluation" / "figures.json").read_bytes())["models"]
    assert {name: "perplexity" in metrics for name, metrics in models.items()} == {
        **dict.fromkeys(["seq2seq", "step1", "step3"], True),
        **dict.fromkeys(["smt", "retrieval"], False),
    }


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
