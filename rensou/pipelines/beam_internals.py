"""Every use of Beam's private or experimental API, each with its reason. pyproject.toml pins Beam's minor version."""

import argparse
import json
import shutil
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import grpc
from apache_beam.metrics.metric import MetricResults
from apache_beam.options import pipeline_options
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc, beam_job_api_pb2, beam_runner_api_pb2
from apache_beam.runners.portability.abstract_job_service import UberJarBeamJob
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.job_server import JavaJarJobServer
from apache_beam.runners.portability.portable_runner import JobServiceHandle, PortableMetrics, PortableRunner
from apache_beam.runners.runner import PipelineRunner
from apache_beam.runners.worker import sdk_worker_main
from google.protobuf import json_format, text_format


def create_local_runner() -> PipelineRunner:
    """Return the engine behind DirectRunner, which would download Prism and use this one only if that failed."""
    return FnApiRunner()


def create_option_parser() -> argparse.ArgumentParser:
    """Return a parser of all pipeline options. Beam's own discards unknown flags, and exits on an invalid value."""
    parser = pipeline_options._BeamArgumentParser(allow_abbrev=False, exit_on_error=False, conflict_handler="resolve")
    for options_class in pipeline_options.PipelineOptions.__subclasses__():
        options_class._add_argparse_args(parser)
    assert isinstance(parser, argparse.ArgumentParser)
    return parser


def download_job_server(jar: str | None, flink_version: str, cache_directory: str | None) -> str:
    """Return the local path of `jar`, or else of the released job server. Beam downloads it only when a job starts."""
    url = jar or JavaJarJobServer.path_to_beam_jar(f":runners:flink:{flink_version}:job-server:shadowJar")
    return str(JavaJarJobServer.local_jar(url, cache_directory))


def write_job_jar(file: IO[bytes], job_server_path: str, pipeline: Any, options: dict[str, Any]) -> None:
    """Write a copy of the job server that contains the `pipeline` proto, its staged files and its `options`.

    Beam builds this jar only inside its Flink client, through a gRPC server that listens on all interfaces.
    """
    with open(job_server_path, "rb") as job_server:  # noqa: PTH123
        shutil.copyfileobj(job_server, file)
    pipeline = PortableRunner._optimize_pipeline(pipeline, pipeline_options.PipelineOptions([], **options))
    with zipfile.ZipFile(file, "a") as jar:
        for environment_id, environment in pipeline.components.environments.items():
            for index, dependency in enumerate(environment.dependencies):
                if dependency.type_urn == "beam:artifact:type:file:v1":
                    payload = beam_runner_api_pb2.ArtifactFilePayload.FromString(dependency.type_payload)
                    entry_name = f"{UberJarBeamJob.ARTIFACT_FOLDER}/{environment_id}-{index}"
                    jar.write(payload.path, entry_name)
                    payload.path = f"classpath://{entry_name}"
                    dependency.type_payload = payload.SerializeToString()
        encoded_options = JobServiceHandle.encode_pipeline_options(options)
        jar.writestr(UberJarBeamJob.PIPELINE_PATH, json_format.MessageToJson(pipeline))
        jar.writestr(UberJarBeamJob.PIPELINE_OPTIONS_PATH, json_format.MessageToJson(encoded_options))
        jar.writestr(UberJarBeamJob.PIPELINE_MANIFEST, json.dumps({"defaultJobName": UberJarBeamJob.PIPELINE_NAME}))


def parse_job_metrics(text: str) -> MetricResults:
    """Parse the accumulator in which a Flink job stores Beam's metrics. Only Beam's Flink client reads it."""
    return PortableMetrics(json_format.Parse(text, beam_job_api_pb2.GetJobMetricsResponse()))


def serve_worker_pool(address: str, start_worker: Callable[[dict[str, str]], None]) -> tuple[grpc.Server, int]:
    """Serve the worker pool protocol, and return the server and its port.

    `start_worker` receives the environment variables of a process that calls `run_sdk_worker`. Beam's own pool keys
    workers by an ID that is unique only within one TaskManager, so its StopWorker can stop another TaskManager's
    worker. Here StopWorker does nothing: a worker exits when the runner closes its control stream.
    """

    class Servicer(beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolServicer):  # type: ignore[misc]
        def StartWorker(self, request: Any, _context: Any) -> Any:
            environment = {"WORKER_ID": request.worker_id}
            for name in ("control", "logging"):
                if (endpoint := getattr(request, f"{name}_endpoint")).url:
                    environment[f"{name.upper()}_API_SERVICE_DESCRIPTOR"] = text_format.MessageToString(endpoint)
            start_worker(environment | {"PIPELINE_OPTIONS": "{}"})
            return beam_fn_api_pb2.StartWorkerResponse()

        def StopWorker(self, _request: Any, _context: Any) -> Any:
            return beam_fn_api_pb2.StopWorkerResponse()

    server = grpc.server(ThreadPoolExecutor(), options=[("grpc.so_reuseport", 0)])
    beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(Servicer(), server)
    port = server.add_insecure_port(address)
    server.start()
    return server, port


def run_sdk_worker() -> None:
    """Process bundles until the control stream closes. Unlike a worker of Beam's pool, this one logs to the runner."""
    sdk_worker_main.main([])
