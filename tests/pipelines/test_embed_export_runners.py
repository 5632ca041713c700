"""`rensou embed` and `rensou export` as real processes: killed, on Flink and on S3."""

import contextlib
import os
import shutil
import signal
import subprocess

import psutil
import pytest
from pyarrow import fs

import rensou
from tests.pipelines.test_runners import FLINK_JAR, requires_flink
from tests.pipelines.test_s3 import s3  # noqa: F401
from tests.support.commands import COMMAND, run_rensou
from tests.support.datasets.media_datasets import media  # noqa: F401
from tests.support.models.tiny_encoders import save_siglip
from tests.support.pipelines.builds import assert_all_exit, wait_until

# ruff: noqa: F811


@pytest.fixture
def reference(cli, media, tmp_path):
    """The encoder option, and the version of the dataset after an undisturbed local run."""
    encoder_option = f"--encoder={save_siglip(tmp_path / 'tiny')}"
    cli("embed", shutil.copytree(media.dataset, tmp_path / "reference"), encoder_option)
    return encoder_option, rensou.open_dataset(tmp_path / "reference").version


def test_embed_after_sigkill_gives_the_same_dataset(cli, media, reference):
    encoder_option, expected_version = reference
    command = [*COMMAND, "embed", media.dataset, encoder_option]
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    wait_until(process, lambda: [*media.dataset.glob("_work/*/embeddings-*/*"), *media.dataset.glob("embeddings")])
    children = process.children(recursive=True)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    assert_all_exit(children)
    cli("embed", media.dataset, encoder_option)
    assert rensou.open_dataset(media.dataset).version == expected_version
    cli("verify", media.dataset)


@requires_flink
def test_flink_local_gives_the_same_dataset_and_export(media, reference, namespace_prefix, tmp_path):
    encoder_option, expected_version = reference
    flags = "--profile=flink-local", f"--flink_job_server_jar={FLINK_JAR}"
    run_rensou("embed", media.dataset, encoder_option, *flags)
    run_rensou("export", media.dataset, "-o", tmp_path / "subset", *flags)
    assert rensou.open_dataset(media.dataset).version == expected_version
    assert len(rensou.open_dataset(tmp_path / "subset")) == 8


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS's `weed` is not on the PATH")
def test_s3_gives_the_same_dataset_and_export(s3, media, reference):
    encoder_option, expected_version = reference
    shutil.rmtree(media.dataset / "_locks")  # a copied lock file would count as a lease until it expires
    fs.copy_files(str(media.dataset), "broadcasts/dataset", destination_filesystem=s3)
    run_rensou("embed", "s3://broadcasts/dataset", encoder_option)
    assert expected_version in run_rensou("export", "s3://broadcasts/dataset", "-o", "s3://broadcasts/subset").stdout
    run_rensou("verify", "s3://broadcasts/subset")
