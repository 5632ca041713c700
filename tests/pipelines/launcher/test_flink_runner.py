"""The Flink runner against replies recorded from Flink 2.2.1. Stack frames and repeated replies were removed."""

import http.server
import io
import json
import socket
import tempfile
import threading
import zipfile
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from rensou.pipelines.launcher import driver, flink_client, flink_runner
from rensou.pipelines.launcher.flink_runner import FlinkJobError, FlinkRestRunner
from rensou.pipelines.launcher.profiles import load_profile
from rensou.schemas.errors import RensouError


class ReplayHandler(http.server.BaseHTTPRequestHandler):
    """Sends the recorded replies to each request in order, and then repeats the last one."""

    def send_reply(self):
        key = self.command, self.path.removeprefix("/v1/")
        self.server.requests.append((*key, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
        matches = [reply for reply in self.server.replies if tuple(reply[:2]) == key]
        if len(matches) > 1:
            self.server.replies.remove(matches[0])
        status, body = matches[0][2:] if matches else (404, {"errors": [f"Not found: {self.path}"]})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = send_reply


def load_replies(scenario):
    return json.loads(Path(__file__).with_name("flink_replies.json").read_text())[scenario]


def find_reply(replies, path_suffix):
    return next(reply for reply in replies if reply[1].endswith(path_suffix))


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(flink_runner, "POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "*")
    with zipfile.ZipFile(tmp_path / "server.jar", "w") as jar:
        jar.writestr("Server.class", "")
    with http.server.HTTPServer(("127.0.0.1", 0), ReplayHandler) as server:
        server.requests = []
        extra_flags = [
            f"--flink_master=127.0.0.1:{server.server_port}",
            f"--flink_job_server_jar={tmp_path / 'server.jar'}",
            "--experiments=disable_logging_submission_environment",
        ]
        server.flags = load_profile("flink", None, extra_flags).flags
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def submit_pipeline(cluster, replies, *flags, **runner_options):
    cluster.replies = replies
    pipeline = beam.Pipeline(FlinkRestRunner(**runner_options), PipelineOptions([*cluster.flags, *flags]))
    _ = pipeline | beam.Impulse() | beam.Map(len)
    return pipeline.run()


def run_driver(cluster, replies, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    cluster.replies, messages = replies, []
    graph = "tests.support.pipelines.sample_jobs:add_sample_steps"
    driver.run_pipeline(
        messages.append, "rensou build /data/dataset", graph, str(tmp_path), ["a"], cluster.flags, False
    )
    return messages


def open_uploaded_jar(cluster):
    body = next(body for _, path, body in cluster.requests if path == "jars/upload")
    return zipfile.ZipFile(io.BytesIO(body[body.index(b"PK") : body.rindex(b"\r\n--")]))


def read_job_option(cluster, name):
    options = json.loads(open_uploaded_jar(cluster).read("BEAM-PIPELINE/pipeline/pipeline-options.json"))
    return options[f"beam:option:{name}:v1"]


def list_methods(cluster):
    return [method for method, _, _ in cluster.requests if method != "GET"]


def test_job_is_named_takes_every_slot_and_leaves_no_jar(cluster, tmp_path, monkeypatch):
    replies = load_replies("finished")
    job_id = find_reply(replies, "/run")[3]["jobid"]
    [message] = run_driver(cluster, replies, tmp_path, monkeypatch)
    assert message.startswith(f"Flink job {job_id}, parallelism 2: http://127.0.0.1:{cluster.server_port}/#/job/")
    expected = {"job_name": "rensou build /data/dataset", "parallelism": "2", "flink_master": "[auto]"}
    assert {name: read_job_option(cluster, name) for name in expected} == expected
    assert read_job_option(cluster, "max_bundle_size") == "1"
    assert list_methods(cluster) == ["POST", "POST", "DELETE"]


def test_metrics_are_read_from_accumulator(cluster):
    result = submit_pipeline(cluster, load_replies("finished"))
    assert result.wait_until_finish() == "DONE"
    assert [(counter.key.metric.name, counter.result) for counter in result.metrics().query()["counters"]] == [
        ("frames", 40)
    ]


def test_staged_files_are_embedded_in_jar(cluster, tmp_path):
    (tmp_path / "extra.tar.gz").write_bytes(b"package")
    submit_pipeline(cluster, load_replies("finished"), f"--extra_package={tmp_path / 'extra.tar.gz'}")
    jar = open_uploaded_jar(cluster)
    assert b"package" in [jar.read(name) for name in jar.namelist() if "/artifacts/" in name]
    assert {"Server.class", "BEAM-PIPELINE/pipeline/pipeline.json"} < set(jar.namelist())


@pytest.mark.parametrize(
    ("flags", "limit_parallelism", "expected"),
    [([], False, "1"), (["--parallelism=2"], False, "2"), (["--parallelism=2"], True, "1")],
)
def test_parallelism_after_loss_of_task_manager(cluster, flags, limit_parallelism, expected):
    submit_pipeline(cluster, load_replies("one_task_manager"), *flags, limit_parallelism=limit_parallelism)
    assert read_job_option(cluster, "parallelism") == expected


def test_job_is_cancelled_when_cluster_loses_slots(cluster):
    replies = [reply for reply in load_replies("cancelled") if not reply[1].endswith("/status")]
    status_path = f"jobs/{find_reply(replies, '/run')[3]['jobid']}/status"
    replies += [["GET", status_path, 200, {"status": state}] for state in ("RESTARTING", "RUNNING", "CANCELED")]
    result = submit_pipeline(cluster, [*replies, find_reply(load_replies("one_task_manager"), "overview")])
    with pytest.raises(FlinkJobError, match="1 of 2 slots remain"):
        result.wait_until_finish()
    assert list_methods(cluster)[-1] == "PATCH"


def test_cancel_waits_until_job_has_stopped(cluster):
    result = submit_pipeline(cluster, load_replies("cancelled"))
    result.cancel()
    assert list_methods(cluster) == ["POST", "POST", "DELETE", "PATCH"]
    assert [reply[3] for reply in cluster.replies if reply[1].endswith("/status")] == [{"status": "CANCELED"}]
    with pytest.raises(RensouError, match="was cancelled"):
        result.wait_until_finish()


def test_job_left_by_killed_launcher_is_cancelled(cluster, tmp_path, monkeypatch):
    replies, orphan_replies = load_replies("one_task_manager"), load_replies("cancelled")
    orphan_id = find_reply(orphan_replies, "/run")[3]["jobid"]
    jobs = find_reply(replies, "jobs/overview")[3]["jobs"]
    jobs += [jobs[0] | {"jid": orphan_id, "state": "RUNNING"}, jobs[0] | {"name": "other", "state": "RUNNING"}]
    run_driver(cluster, replies + [reply for reply in orphan_replies if orphan_id in reply[1]], tmp_path, monkeypatch)
    assert [path for method, path, _ in cluster.requests if method == "PATCH"] == [f"jobs/{orphan_id}?mode=cancel"]


@pytest.mark.parametrize(
    ("scenario", "expected"),
    [("worker_error", 'KeyError: "列'), ("lost_task_manager", "ResourceManagerException: TaskManager with id")],
)
def test_last_line_of_failure_is_root_cause(cluster, scenario, expected):
    with pytest.raises(FlinkJobError) as error_info:
        submit_pipeline(cluster, load_replies(scenario)).wait_until_finish()
    assert str(error_info.value).splitlines()[-1].startswith(expected)


def test_missing_worker_pool_is_named(cluster):
    with pytest.raises(RensouError, match=r"worker pool at localhost:50000.*rensou\.pipelines\.worker_pool"):
        submit_pipeline(cluster, load_replies("missing_worker_pool")).wait_until_finish()


def test_rejected_job_is_reported_and_its_jar_deleted(cluster):
    replies = load_replies("finished")
    find_reply(replies, "/run")[2:] = 400, {"errors": ["Failed\nCaused by: java.lang.OutOfMemoryError: Metaspace"]}
    with pytest.raises(RensouError, match=r"rejected the job \(OutOfMemoryError: Metaspace\)"):
        submit_pipeline(cluster, replies)
    assert list_methods(cluster)[-1] == "DELETE"


def test_cluster_without_task_manager_or_other_server_is_reported(cluster):
    replies = load_replies("finished")
    replies[0][3] |= {"slots-total": 0, "slots-available": 0}
    with pytest.raises(RensouError, match="has no TaskManager"):
        submit_pipeline(cluster, replies)
    with pytest.raises(RensouError, match="does not serve Flink's REST API"):
        submit_pipeline(cluster, [])


def test_missing_cluster_is_reported_without_temporary_files(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(flink_client, "_RETRY", 0)
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    with socket.socket() as closed_port, pytest.raises(RensouError, match="no response from a Flink cluster"):
        closed_port.bind(("127.0.0.1", 0))
        submit_pipeline(cluster, [], f"--flink_master=127.0.0.1:{closed_port.getsockname()[1]}")
    assert not [path for path in Path(tempfile.tempdir).rglob("*") if path.is_file()]
