"""The worker pool against two stand-ins for TaskManagers, which both name their worker 1-1."""

import queue
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc


class ControlService(beam_fn_api_pb2_grpc.BeamFnControlServicer):
    def __init__(self):
        self.requests, self.response_streams = queue.Queue(), queue.Queue()
        self.server = grpc.server(ThreadPoolExecutor(1))
        beam_fn_api_pb2_grpc.add_BeamFnControlServicer_to_server(self, self.server)
        self.url = f"127.0.0.1:{self.server.add_insecure_port('127.0.0.1:0')}"
        self.server.start()

    def Control(self, responses, _context):
        self.response_streams.put(responses)
        yield from iter(self.requests.get, None)


def test_worker_outlives_namesake_and_exits_with_its_control_stream(monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1,localhost")
    first, second = ControlService(), ControlService()
    command = [sys.executable, "-m", "rensou.pipelines.worker_pool", "--port=0"]
    process = psutil.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        pool = beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolStub(
            grpc.insecure_channel(process.stdout.readline().split()[-1])
        )
        for service in (first, second):
            pool.StartWorker(beam_fn_api_pb2.StartWorkerRequest(worker_id="1-1", control_endpoint={"url": service.url}))
        first_worker, second_worker = sorted(process.children(), key=lambda child: (child.create_time(), child.pid))
        responses = second.response_streams.get(timeout=120)

        first.requests.put(None)
        pool.StopWorker(beam_fn_api_pb2.StopWorkerRequest(worker_id="1-1"))
        first_worker.wait(120)
        second.requests.put(beam_fn_api_pb2.InstructionRequest(instruction_id="7", harness_monitoring_infos={}))
        assert next(responses).instruction_id == "7"
        second.requests.put(None)
        second_worker.wait(120)
    finally:
        process.terminate()
        process.communicate()
        for service in (first, second):
            service.requests.put(None)
            service.server.stop(None)
