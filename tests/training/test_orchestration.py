import sys
import types
from dataclasses import dataclass, replace

import pytest

from rensou import open_run, train
from rensou.schemas.errors import RensouError, UsageError
from rensou.training.interfaces import Stage
from rensou.training.run_directory import RunDirectory
from rensou.training.stage_registry import STAGES
from tests.support.datasets.written_datasets import write_dataset
from tests.support.models.pair_files import GUIDANCE_PAIRS, RecordingReporter, write_tsv


@dataclass(frozen=True)
class StubSettings:
    epochs: int = 1
    rate: float = 0.1


class SimulatedCrash(BaseException):
    pass


@pytest.fixture(autouse=True)
def stub_stages(monkeypatch):
    """Replace every stage with a stub that counts its calls in a file in its output directory."""
    module = types.ModuleType("counting_stages")
    module.should_crash = False

    def count_calls(job):
        with (job.output_directory / "calls").open("a") as file:
            file.write("x")
        if module.should_crash:
            raise SimulatedCrash
        return {"calls": len((job.output_directory / "calls").read_text())}

    monkeypatch.setitem(sys.modules, module.__name__, module)
    for name, spec in STAGES.items():
        setattr(module, name, Stage(StubSettings, count_calls))
        monkeypatch.setitem(STAGES, name, replace(spec, module=module.__name__))
    return module


@pytest.fixture
def data(tmp_path):
    return write_tsv(tmp_path / "pairs.tsv", GUIDANCE_PAIRS)


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path / "dataset", [{"texts": "あいう"}, {"texts": "かき", "genre": "drama"}])[0].root


@pytest.fixture
def run_path(tmp_path):
    return tmp_path / "run"


def train_with_reporter(*arguments, **options):
    train(*arguments, progress=(reporter := RecordingReporter()), **options)
    return reporter


def test_all_skips_dataset_stages_for_text_file(data, run_path):
    reporter = train_with_reporter("all", data, run_path)
    assert reporter.trained_stages == ["seq2seq", "smt", "retrieval"]
    assert "step1, step2, step3 require a dataset" in reporter.log
    with pytest.raises(UsageError, match="step1 requires a dataset's frames"):
        train("step1", data, run_path)


def test_all_trains_missing_stages_and_inherits_settings(dataset, run_path):
    train("step1", dataset, run_path, epochs=7, seed=3)
    assert train_with_reporter("all", dataset, run_path).trained_stages == [
        "seq2seq",
        "step2",
        "step3",
        "smt",
        "retrieval",
    ]
    assert train_with_reporter("all", dataset, run_path).trained_stages == []
    assert train_with_reporter("all", dataset, run_path, config={"step2": {"rate": 1}}).trained_stages == [
        "step2",
        "step3",
    ]
    record = open_run(run_path).read_stage_record("step1")
    assert (record.settings["epochs"], record.seed) == (7, 3)
    assert open_run(run_path).description.recording_ids["train"] == [f"{0:016x}", f"{1:016x}"]


def test_setting_added_by_later_release_does_not_retrain_at_its_default(dataset, run_path, stub_stages):
    @dataclass(frozen=True)
    class ExtendedSettings(StubSettings):
        added: bool = False

    train("all", dataset, run_path)
    stub_stages.step1 = replace(stub_stages.step1, settings=ExtendedSettings)
    assert train_with_reporter("all", dataset, run_path).trained_stages == []
    assert train_with_reporter("step1", dataset, run_path, config={"added": True}).trained_stages == ["step1"]


def test_missing_or_stale_prerequisite_is_reported(dataset, run_path):
    with pytest.raises(UsageError, match="step1, which is missing: run `rensou train step1 "):
        train("step3", dataset, run_path)
    train("all", dataset, run_path)
    assert "Now stale: step2, step3" in train_with_reporter("step1", dataset, run_path, seed=1).log
    with pytest.raises(UsageError, match="step2, which is stale: run `rensou train step2 "):
        train("step3", dataset, run_path)


def test_changed_data_makes_models_stale_but_moved_data_does_not(data, run_path):
    train("all", data, run_path)
    data = data.rename(data.with_name("moved.tsv"))
    assert train_with_reporter("all", data, run_path).trained_stages == []
    write_tsv(data, GUIDANCE_PAIRS[:2])
    run = train("smt", data, run_path)
    assert (run.get_stage_status("smt"), run.get_stage_status("retrieval")) == ("current", "stale")


def test_interrupted_stage_resumes_and_previous_model_is_kept(data, run_path, stub_stages):
    train("smt", data, run_path)
    stub_stages.should_crash = True
    for stage in ("smt", "seq2seq"):
        with pytest.raises(SimulatedCrash):
            train(stage, data, run_path, epochs=2)
    assert (
        open_run(run_path).read_stage_record("smt").settings["epochs"],
        open_run(run_path).get_stage_status("seq2seq"),
    ) == (1, "unfinished")
    stub_stages.should_crash = False
    assert train("smt", data, run_path, epochs=2).read_stage_record("smt").metrics == {"calls": 2}
    assert train("seq2seq", data, run_path, epochs=3).read_stage_record("seq2seq").metrics == {"calls": 1}
    assert [path.name for path in (run_path / "_work").iterdir()] == ["lock"]


def test_different_selection_or_data_requires_overwrite(dataset, data, run_path):
    train("step1", dataset, run_path, genres=["News"])
    assert "`genres=news`" in train_with_reporter("step2", dataset, run_path).log
    assert open_run(run_path).description.pair_counts["train"] == 2
    with pytest.raises(UsageError, match=r"`genres=news`, not `genres=drama`.*`overwrite=True`"):
        train("smt", dataset, run_path, genres="drama")
    assert train("smt", data, run_path, overwrite=True).models == ["smt"]
    with pytest.raises(UsageError, match=r"trained on .*pairs\.tsv, not .*dataset"):
        train("smt", dataset, run_path)


def test_conflicting_files_are_not_replaced(data, dataset, run_path):
    (run_path / "smt").mkdir(parents=True)
    with pytest.raises(UsageError, match="would replace its smt"):
        train("retrieval", data, run_path, overwrite=True)
    with pytest.raises(UsageError, match="is a dataset"):
        train("retrieval", data, dataset)


def test_run_lock_excludes_second_writer(data, run_path):
    with RunDirectory(run_path).lock(), pytest.raises(RensouError, match="Another process is writing"):
        train("smt", data, run_path)


def test_newer_format_version_is_rejected(data, run_path):
    train("smt", data, run_path)
    (run_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(UsageError, match="upgrade Rensou"):
        open_run(run_path)


def test_setting_precedence_is_override_then_section_then_top_level(data, run_path, tmp_path):
    (config := tmp_path / "config.yaml").write_text("epochs: 2\nrate: 1e-3\nsmt:\n  rate: 5\n  epochs: 3\n")
    run = train("all", data, run_path, config=config, epochs=4)
    assert run.read_stage_record("smt").settings == {"epochs": 4, "rate": 5}
    assert run.read_stage_record("seq2seq").settings == {"epochs": 4, "rate": 0.001}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 2", "setting epoch: write epochs"),
        ("smt: {colour: 2}", "smt has no setting colour: choose from epochs, rate"),
        ("smt: 2", "not a mapping"),
        ("epochs: many", "Expected `int`.*epochs"),
        ("rate: .nan", "finite"),
        ("epochs: 1\nepochs: 2", "duplicate key epochs"),
        ("epochs: [", "not valid YAML"),
        ("epochs: !!python/name:os.getpid", "not valid YAML"),
        ("- epochs", "not a YAML mapping"),
    ],
)
def test_invalid_config_is_rejected_before_any_write(data, run_path, tmp_path, text, message):
    (config := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        train("smt", data, run_path, config=config)
    assert not run_path.exists()
