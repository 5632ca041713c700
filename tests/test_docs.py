"""Runs each page's `sh`, `console` and `python` blocks in order, in a copy of the demo's directory.

Blocks marked `shell` need a cluster, a bucket or several processes. tests/pipelines and the torchrun tests cover those.
"""

import contextlib
import re
import shlex
import shutil
import subprocess
import wave
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
CODE_BLOCK_PATTERN = re.compile(r"^```(sh|console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RATINGS_CSV = "model,item,judge,fluent,coherent,context_dependent,informative\nstep3,1,a,2,1,2,2\n"


@pytest.fixture
def working_directory(demo_run, tmp_path, cli, monkeypatch):
    from rensou.evaluation import api

    shutil.copytree(demo_run[0], tmp_path, dirs_exist_ok=True)
    # Point the catalogue at a missing directory, so that the build detects the recordings as moved here.
    for name, replacement in {"dataset/_catalogue.json": tmp_path / "missing", "run/run.json": tmp_path}.items():
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(str(demo_run[0]), str(replacement)))
    (tmp_path / "utterances.txt").write_text("こんにちは\n")
    monkeypatch.chdir(tmp_path)
    cli("build", "recordings", "-o", "dataset")

    def train_one_epoch(stage, data, run, train=api.train, **options):
        is_new = stage == "all" and not Path(run).exists()
        return train(stage, data, run, **(options | {"epochs": 1} if is_new else options))

    def request_judging_page(_, app):
        assert app.test_client().get("/judge").status_code == 200
        Path("ratings.csv").write_text(RATINGS_CSV)

    monkeypatch.setattr(api, "train", train_one_epoch)
    monkeypatch.setattr("rensou.web.server.WebServer.serve_forever", request_judging_page)
    return tmp_path


def synthesise_question():
    samples, sample_rate = pytest.importorskip("pyopenjtalk").tts("トイレはどこですか。")
    with wave.open("question.wav", "wb") as file:
        file.setparams((1, 2, sample_rate, 0, "NONE", ""))
        file.writeframes((samples / 2).astype("<i2").tobytes())
    Path("questions.tsv").write_text("audio\tresponse\nquestion.wav\t入口の右にあります。\n")


def run_command(line, cli, monkeypatch):
    arguments = shlex.split(line, comments=True)
    if arguments[0] != "rensou":
        subprocess.run(line, shell=True, check=True)
        return
    if arguments[1] == "clip" and not shutil.which("ffmpeg"):
        pytest.skip("clips need the ffmpeg program")
    redirects = {operator: arguments[arguments.index(operator) + 1] for operator in "<>" if operator in arguments}
    arguments = arguments[1 : min(map(arguments.index, redirects), default=None)]
    if arguments[0] == "serve":
        arguments.append("--port=0")
    with contextlib.ExitStack() as stack:
        if "<" in redirects:
            monkeypatch.setattr("sys.stdin", stack.enter_context(Path(redirects["<"]).open()))
        stdout = cli(*arguments).out
    if ">" in redirects:
        assert stdout
        Path(redirects[">"]).write_text(stdout)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if CODE_BLOCK_PATTERN.search(page.read_text())], ids=lambda page: page.name
)
def test_every_example_runs(page, working_directory, cli, monkeypatch, capsys):
    text, namespace = page.read_text().replace("path/to/dataset", "dataset"), {}
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", working_directory / "cache")
    if "question.wav" in text:
        synthesise_question()
        capsys.readouterr()  # discard the synthesiser's warnings
    for language, block in CODE_BLOCK_PATTERN.findall(text):
        if language == "python":
            exec(block, namespace)
        else:
            for line in re.findall(r"^\$ (.+)" if language == "console" else r"^(.+)", block, re.MULTILINE):
                run_command(line, cli, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], target
