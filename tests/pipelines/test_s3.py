"""S3 integration tests against a SeaweedFS server on loopback."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyarrow import fs

from rensou import open_dataset
from rensou.pipelines.planning.discovery import discover_sources
from rensou.pipelines.planning.tasks import create_task
from rensou.schemas.errors import RensouError
from rensou.schemas.settings import DatasetSettings
from rensou.storage.dataset.layout import DatasetLayout
from rensou.storage.dataset.verify import verify_dataset
from rensou.storage.dataset.writing import DatasetWriter, get_writer, lock_dataset, prepare_dataset
from rensou.storage.dataset.writing.store import DatasetStore
from rensou.storage.io import locks
from tests.support.commands import run_build, run_rensou
from tests.support.media.recordings import generate_lines, read_all_tables
from tests.support.pipelines.text_builds import SimulatedKill, build_draft, commit_draft, inject_kill, write_text_video

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS's `weed` is not on the PATH")


def find_free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    names = [f"{role}.port{suffix}" for role in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc")]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    data_directory = tmp_path_factory.mktemp("seaweed")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": "rensou",
            "AWS_SECRET_ACCESS_KEY": "only-for-this-test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        flags = ["-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={data_directory}", "-master.volumeSizeLimitMB=16"]
        flags += ["-master.telemetry=false", "-master.peers=none", "-volume.max=64", "-s3.port.iceberg=0"]
        flags += [f"-{name}={port}" for name, port in ports.items()]
        with (data_directory / "log").open("w") as log:
            server = subprocess.Popen(["weed", "server", *flags], cwd=data_directory, stdout=log, stderr=log)
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                    break
                time.sleep(0.1)
            assert server.poll() is None, (data_directory / "log").read_text()
            filesystem = fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)
            filesystem.create_dir("broadcasts")
            yield filesystem
        finally:
            server.kill()
            server.wait()


def test_s3_build_matches_reference_rows_and_rerun_is_no_op(s3, reference_build, tmp_path):
    input_directory, expected = reference_build
    fs.copy_files(str(input_directory), "broadcasts/録画", destination_filesystem=s3)
    arguments = ["s3://broadcasts/録画", "-o", "s3://broadcasts/dataset"]
    assert run_build(*arguments)["done"] == 4
    assert run_build(*arguments)["skipped_because"] == {"unchanged": 5}
    assert run_build("s3://broadcasts/録画/[01].ts", *arguments[1:])["skipped_because"] == {"unchanged": 2}
    run_rensou("verify", "s3://broadcasts/dataset")

    fs.copy_files("broadcasts/dataset", str(tmp_path), source_filesystem=s3)
    actual = read_all_tables(tmp_path)
    for row in actual["recordings"]:
        row["path"] = row["path"].replace("s3://broadcasts/録画", str(input_directory))
    assert actual == expected


def test_lease_blocks_until_holder_exits_or_lease_expires(s3, monkeypatch):
    layout = DatasetLayout("s3://broadcasts/locked")
    with lock_dataset(layout), pytest.raises(RensouError, match="Another process"), lock_dataset(layout):
        pass

    layout.write_file(f"{layout.lock_directory}/writer", b"")  # copied from a local dataset
    exited_process = subprocess.Popen(["true"])
    exited_process.wait()
    layout.write_file(f"{layout.lock_directory}/{socket.gethostname()}@{exited_process.pid}.0", b"")
    with lock_dataset(layout):
        layout.write_file(f"{layout.lock_directory}/other-host@1.0", b"")
    with pytest.raises(RensouError, match="Another process"), lock_dataset(layout):
        pass
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    time.sleep(2)
    with lock_dataset(layout):
        assert len(s3.get_file_info(fs.FileSelector("broadcasts/locked/_locks"))) == 1


def test_format_1_dataset_migrates_on_s3_under_kills(s3, tmp_path):
    sample = Path(__file__).parents[1] / "formats" / "1" / "dataset"
    fs.copy_files(str(sample), "broadcasts/old", destination_filesystem=s3)
    layout = DatasetLayout("s3://broadcasts/old")
    expected = [(pair.utterance, pair.features.tobytes()) for pair in open_dataset(sample)]
    for operation_count in itertools.count(2, 3):  # each attempt resumes the previous one
        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(SimulatedKill):
            inject_kill(patch, operation_count)
            prepare_dataset(layout, DatasetSettings())
            break
        s3.delete_dir_contents("broadcasts/old/_locks", missing_dir_ok=True)  # this process outlives its "kill"
        assert [(pair.utterance, pair.features.tobytes()) for pair in open_dataset(layout.root)] == expected
    assert operation_count > 10 and open_dataset(layout.root).format_version == 2
    assert not verify_dataset(layout)
    prepare_dataset(DatasetLayout.from_path(shutil.copytree(sample, tmp_path / "local")), DatasetSettings())
    (tmp_path / "remote").mkdir()
    fs.copy_files("broadcasts/old", str(tmp_path / "remote"), source_filesystem=s3)
    assert read_all_tables(tmp_path / "remote") == read_all_tables(tmp_path / "local")


def test_concurrent_writers_on_s3_store_shared_passage_once(s3, tmp_path):
    layout, settings = DatasetLayout("s3://broadcasts/concurrent"), DatasetSettings()
    paths = [write_text_video(tmp_path / f"{seed}.ts", generate_lines(9) + generate_lines(seed)) for seed in range(4)]
    drafts = [build_draft(create_task(source), settings) for source in discover_sources(list(map(str, paths))).sources]
    prepare_dataset(layout, settings)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda draft: commit_draft(DatasetWriter(DatasetStore(layout), "run"), draft), drafts))
    assert len(get_writer(layout, "run").finish_run(delete_work_directory=True)) == 4
    assert len(open_dataset(layout.root)) == 3 + 4 * 4
    assert not verify_dataset(layout)
