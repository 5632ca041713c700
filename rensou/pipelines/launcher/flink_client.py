"""A client of Flink's REST API. Beam's client cannot cancel a job or read its errors on Flink 2."""

import re
from dataclasses import dataclass
from typing import IO, Any

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from rensou.schemas.errors import RensouError

TERMINAL_STATES = ("FINISHED", "FAILED", "CANCELED")

_CONNECT_TIMEOUT_SECONDS = 5.0
_READ_TIMEOUT_SECONDS = 300.0  # the JobManager translates the pipeline before it replies to a submission
_RETRY = Retry(total=3, backoff_factor=0.5, allowed_methods=["GET", "PATCH"], status_forcelist=[503])


class FlinkRequestError(Exception):
    """The cluster rejected a request. The message has the server's stack trace."""


class ClusterOverview(msgspec.Struct, rename="kebab"):
    flink_version: str
    slots_total: int
    slots_available: int
    jobs_running: int


@dataclass(frozen=True)
class FlinkClient:
    url: str

    @classmethod
    def from_master(cls, flink_master: str) -> "FlinkClient":
        address = flink_master.strip().rstrip("/")
        return cls(address if re.match("https?://", address) else f"http://{address}")

    def get_overview(self) -> ClusterOverview:
        try:
            return msgspec.convert(self._send_request("GET", "overview"), ClusterOverview)
        except (FlinkRequestError, msgspec.ValidationError) as error:
            raise RensouError(f"{self.url} does not serve Flink's REST API: check --flink_master.") from error

    def submit_jar(self, jar: IO[bytes], entry_class: str, parallelism: int) -> str:
        """Start a job, and return its ID. The upload is deleted at once, because the job holds its own copy."""
        jar_path = self._send_request("POST", "jars/upload", files={"jarfile": ("rensou.jar", jar)})["filename"]
        jar_id = jar_path.rpartition("/")[2]
        try:
            body = {"entryClass": entry_class, "parallelism": parallelism}
            return str(self._send_request("POST", f"jars/{jar_id}/run", json=body)["jobid"])
        finally:
            self._send_request("DELETE", f"jars/{jar_id}")

    def find_active_jobs(self, job_name: str) -> list[str]:
        jobs = self._send_request("GET", "jobs/overview")["jobs"]
        return [job["jid"] for job in jobs if job["name"] == job_name and job["state"] not in TERMINAL_STATES]

    def get_job_url(self, job_id: str) -> str:
        return f"{self.url}/#/job/running/{job_id}/overview"

    def get_job_state(self, job_id: str) -> str:
        return str(self._send_request("GET", f"jobs/{job_id}/status")["status"])

    def get_stack_trace(self, job_id: str) -> str:
        """Return the stack trace of the job's latest failure, or an empty string if there is none."""
        entries = self._send_request("GET", f"jobs/{job_id}/exceptions")["exceptionHistory"]["entries"]
        return str(max(entries, key=lambda entry: entry["timestamp"])["stacktrace"]) if entries else ""

    def get_accumulators(self, job_id: str) -> dict[str, str]:
        accumulators = self._send_request("GET", f"jobs/{job_id}/accumulators")["user-task-accumulators"]
        return {accumulator["name"]: accumulator["value"] for accumulator in accumulators}

    def cancel_job(self, job_id: str) -> None:
        self._send_request("PATCH", f"jobs/{job_id}?mode=cancel")

    def _send_request(self, method: str, path: str, **options: Any) -> Any:
        timeout = _CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS
        try:
            with requests.Session() as session:
                session.mount(self.url, HTTPAdapter(max_retries=_RETRY))
                response = session.request(method, f"{self.url}/v1/{path}", timeout=timeout, **options)
        except requests.RequestException as error:
            raise RensouError(
                f"There is no response from a Flink cluster at {self.url}: start it, or set --flink_master=HOST:PORT."
            ) from error
        try:
            body = response.json()
        except requests.JSONDecodeError:
            raise FlinkRequestError(f"{method} {path} returned status {response.status_code}, without JSON") from None
        if not response.ok:
            details = "\n".join(body.get("errors", []))
            raise FlinkRequestError(f"{method} {path} returned status {response.status_code}: {details}")
        return body
