import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from rensou.pipelines.workers.process import ProcessTaskError
from rensou.schemas.errors import RensouError
from tests.support.commands import run_rensou

SHARED_DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign tests that share an expensive fixture to one xdist worker, so that it is set up once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("demo" if "demo_dataset" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="session")
def shared_data_directory():
    """Real recordings and subtitle files. They are third-party content, so they are stored outside the repository."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("../shared/data does not exist")
    return SHARED_DATA_DIRECTORY


@pytest.fixture(scope="session")
def demo_dataset(tmp_path_factory):
    """The dataset of the sample broadcasts, which are in its sibling directory `recordings`. Both are read-only."""
    from rensou.demo.broadcasts import write_samples

    directory = tmp_path_factory.mktemp("demo")
    *train_paths, test_path = write_samples(directory / "recordings")
    run_rensou("build", *train_paths, "-o", directory / "dataset", "--split", "train")
    run_rensou("build", test_path, "-o", directory / "dataset", "--split", "test")
    return directory / "dataset"


@pytest.fixture(scope="session")
def demo_run(demo_dataset, tmp_path_factory):
    """The output directory and stdout of `rensou demo`. It reuses the features of `demo_dataset`."""
    output_directory = tmp_path_factory.mktemp("demo-run")
    shutil.copytree(demo_dataset, output_directory / "dataset")
    catalogue_path = output_directory / "dataset" / "_catalogue.json"
    # Point the catalogue at a missing directory, so that the demo detects its recordings as moved.
    missing_directory = output_directory / "missing"
    catalogue_path.write_text(catalogue_path.read_text().replace(str(demo_dataset.parent), str(missing_directory)))
    return output_directory, run_rensou("demo", output_directory).stdout


class InProcessWorker:
    """A synchronous fake of WorkerProcess, so that Beam and VGG16 are loaded once for all tests."""

    def __init__(self, **_):
        self.error = None

    def submit(self, function, *arguments):
        try:
            function(None, *arguments)
        except RensouError as error:
            self.error = error
        except Exception as error:
            self.error = ProcessTaskError(f"{type(error).__name__}: {error}")

    def poll(self, timeout):
        return True

    def iterate_results(self, timeout):
        if self.error:
            raise self.error
        yield from ()

    def close(self):
        pass


@pytest.fixture
def in_process_driver(monkeypatch):
    monkeypatch.setattr("rensou.pipelines.launcher.jobs.WorkerProcess", InProcessWorker)


@pytest.fixture
def cli(in_process_driver, monkeypatch, capsys):
    """A function that runs a command in this process. Its result has `out`, `err` and, with --json, `json`."""
    from rensou.cli import main

    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run_command(*arguments, status=0):
        monkeypatch.setattr("sys.argv", ["rensou", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capsys.readouterr()
        assert exit_info.value.code == status, stdout + stderr
        parsed_output = json.loads(stdout) if "--json" in arguments and stdout else None
        return SimpleNamespace(out=stdout, err=stderr, json=parsed_output)

    return run_command


@pytest.fixture
def fake_vgg16(monkeypatch):
    """Make pipelines in this process store pixel values in place of pool5."""
    from tests.support.models.fake_models import FakeModelSpec

    monkeypatch.setattr("rensou.pipelines.ptransforms.extract_features.Vgg16Spec", lambda _: FakeModelSpec())


@pytest.fixture
def extracted_batch_sizes(monkeypatch):
    """A list that receives the frame count of each FeatureExtractor call in this process."""
    from rensou.transforms.features.extractor import FeatureExtractor

    batch_sizes, extract_features = [], FeatureExtractor.__call__

    def record_batch_size(self, pixels):
        batch_sizes.append(len(pixels))
        return extract_features(self, pixels)

    monkeypatch.setattr(FeatureExtractor, "__call__", record_batch_size)
    return batch_sizes
