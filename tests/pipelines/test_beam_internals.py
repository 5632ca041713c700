"""The private Beam APIs that Rensou uses. test_flink_runner.py covers the job jar and the metrics accumulator."""

import re
from pathlib import Path

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc
from apache_beam.testing.util import assert_that, equal_to

import rensou
from rensou.pipelines import beam_internals

PRIVATE_IMPORT_PATTERN = re.compile(
    r"^\s*(from|import) apache_beam(\.(portability|internal|runners\.(?!runner\b))|.*[. ]_\w)", re.MULTILINE
)


def test_no_other_module_imports_private_beam_api():
    paths = Path(rensou.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if PRIVATE_IMPORT_PATTERN.search(path.read_text())] == ["beam_internals.py"]


def test_local_runner_runs_pipeline():
    with beam.Pipeline(beam_internals.create_local_runner(), PipelineOptions([])) as pipeline:
        assert_that(pipeline | beam.Create([1, 2]) | beam.Map(str), equal_to(["1", "2"]))


def test_option_parser_returns_unknown_flags():
    options, unknown_flags = beam_internals.create_option_parser().parse_known_args(["--parallelism=3", "--paral=1"])
    assert (options.parallelism, unknown_flags) == (3, ["--paral=1"])


def test_job_server_is_taken_from_cache(tmp_path):
    (path := tmp_path / f"beam-runners-flink-2.2-job-server-{beam.__version__}.jar").touch()
    assert beam_internals.download_job_server(None, "2.2", str(tmp_path)) == str(path)


def test_worker_pool_starts_a_worker_for_each_request_with_same_id():
    environments = []
    server, port = beam_internals.serve_worker_pool("127.0.0.1:0", environments.append)
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        pool = beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolStub(channel)
        for url in ("first:1", "second:2"):
            pool.StartWorker(beam_fn_api_pb2.StartWorkerRequest(worker_id="1-1", control_endpoint={"url": url}))
        assert not pool.StopWorker(beam_fn_api_pb2.StopWorkerRequest(worker_id="1-1")).error
    server.stop(None)
    assert [environment["CONTROL_API_SERVICE_DESCRIPTOR"].split('"')[1] for environment in environments] == [
        "first:1",
        "second:2",
    ]
