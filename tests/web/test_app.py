import functools
import re
import socket

import pytest

from rensou.evaluation.studies.judging import JudgingService
from rensou.evaluation.studies.model_registry import open_registry
from rensou.evaluation.studies.plan import plan_study
from rensou.schemas.errors import UsageError
from rensou.web.app import create_app
from rensou.web.chat import ChatService
from rensou.web.security import AccessTokens
from rensou.web.server import WebServer
from tests.support.datasets.written_datasets import encode_grey_jpeg
from tests.support.models.trained_runs import copy_run

TRAIN_ID, TEST_ID = f"{0:016x}", f"{1:016x}"
API_PATHS = ("view", "overview", "rate")


def create_client(chat, judging, *arguments):
    """Return a client that sends the chat's token with every request."""
    app = create_app(chat, judging, tokens := AccessTokens(), *arguments)
    client = app.test_client()
    for method in ("get", "post"):
        setattr(client, method, functools.partial(getattr(client, method), query_string={"token": tokens.chat}))
    return client


@pytest.fixture
def client(trained_run, tmp_path):
    registry, logged_errors = open_registry([trained_run.path], ["retrieval"]), []
    judging = JudgingService(plan_study(registry, ratings=tmp_path / "retrieval.csv"))
    client = create_client(ChatService(registry), judging, ["Lab-PC"], logged_errors.append)
    client.logged_errors = logged_errors
    client.rating = {"judge": "a", "position": 0, "values": [1, 1, 1, 1]}
    client.rating["study_token"] = client.post("/api/view", json={"judge": "a"}).json["study_token"]
    return client


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:9"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example", "Origin": "http://other.example"},
    ],
)
def test_cross_site_posts_are_rejected(client, headers, tmp_path):
    assert client.post("/api/rate", json=client.rating, headers=headers).status_code == 403
    assert client.post("/api/reply", json={"utterance": "雪"}, headers=headers).status_code == 403
    assert not (tmp_path / "retrieval.csv").exists()
    same_origin_headers = {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}
    assert client.post("/api/rate", json=client.rating, headers=same_origin_headers).status_code == 200


def test_non_json_post_is_rejected(client):
    assert client.post("/api/view", data='{"judge": "a"}', content_type="text/plain").status_code == 403


def test_only_allowed_host_names_are_accepted(client):
    hosts = ["localhost:8765", "127.0.0.1", "[::1]:1", "lab-pc", "localhost.other.example", "127.0.0.1.example", "["]
    assert [client.get("/", headers={"Host": host}).status_code for host in hosts] == [200] * 4 + [403] * 3


def test_only_static_assets_and_train_thumbnails_are_served(client, trained_run):
    assert client.get(f"/frames/0/{TRAIN_ID}/3.jpg").data == encode_grey_jpeg(30)
    paths = [
        *(f"/static/{name}" for name in ("../app.py", "..%2fapp.py", "%2e%2e/app.py", trained_run.path / "run.json")),
        *(
            f"/frames/{suffix}.jpg"
            for suffix in (f"0/{TEST_ID}/0", f"1/{TRAIN_ID}/0", f"0/{TRAIN_ID}/{2**40}", f"0/{TRAIN_ID}/99")
        ),
        f"/frames/0/..%2fframes%2f{TRAIN_ID}/0.jpg",
        "/run.json",
        "/retrieval.csv",
    ]
    assert [client.get(path, follow_redirects=True).status_code for path in paths] == [404] * len(paths)


@pytest.mark.parametrize(
    "overrides",
    [
        {"values": [1, 1, 1, 3]},
        {"values": [1, 1, 1]},
        {"values": [1, 1, 1, True]},
        {"position": -1},
        {"position": 99},
        {"study_token": "another"},
        {"judge": " \u200b"},
        {"judge": "\ud800"},
        {"judge": "a" * 61},
    ],
)
def test_invalid_rating_is_rejected(client, overrides, tmp_path):
    response = client.post("/api/rate", json=client.rating | overrides)
    assert response.status_code == 400 and response.json["error"] and not (tmp_path / "retrieval.csv").exists()


def test_empty_or_oversized_utterance_is_rejected(client):
    assert "empty" in client.post("/api/reply", json={"utterance": " "}).json["error"]
    for length in (50_001, 100_000):
        message = client.post("/api/reply", json={"utterance": "あ" * length}).json["error"]
        assert message == "The utterance exceeds 1,000 words or 50,000 characters: shorten it."


def test_internal_error_is_logged_and_hidden_from_judge(client, tmp_path):
    (tmp_path / "retrieval.csv.sqlite").write_text("corrupt")
    response = client.post("/api/rate", json=client.rating)
    assert (
        response.status_code == 500 and "retrieval" not in response.text and "retrieval.csv" in client.logged_errors[0]
    )
    assert (tmp_path / "retrieval.csv.sqlite").read_text() == "corrupt"


def test_chat_works_without_dataset_or_study(trained_run, tmp_path):
    run_path = copy_run(trained_run, tmp_path / "run", tmp_path)
    client = create_client(ChatService(open_registry([run_path], ["step3"], device="cpu")), None)
    frame = client.post("/api/reply", json={"utterance": "雪が降る"}).json["replies"][0]["associations"][0]["frames"][0]
    assert (frame["title"], frame["thumbnail_url"]) == (TRAIN_ID, None)
    assert "nothing to judge" in client.get("/judge").text


@pytest.fixture
def serve_in_process(trained_run, tmp_path, cli, monkeypatch):
    """A function that runs `rensou serve`, and returns a client, and the printed queries of the chat and judging."""
    apps = []
    monkeypatch.setattr(WebServer, "serve_forever", lambda server, app: (apps.append(app), server._socket.close()))

    def serve(*arguments):
        options = "--port", 0, "--model", "retrieval", "--ratings", tmp_path / "r.csv"
        stdout = cli("serve", trained_run.path, *options, *arguments).out
        return apps[-1].test_client(), *re.findall(r"http://[^/]+/(?:judge)?(\S*)", stdout)

    return serve


def get_statuses(client, query):
    """Return the status codes of the chat's routes and of the judging routes."""
    body = {"utterance": "雪", "judge": "a"}
    chat = [client.get(f"/{path}{query}") for path in ("", f"frames/0/{TRAIN_ID}/3.jpg")]
    chat.append(client.post(f"/api/reply{query}", json=body))
    judging = [client.get(f"/judge{query}"), *(client.post(f"/api/{path}{query}", json=body) for path in API_PATHS)]
    return [response.status_code for response in chat], [response.status_code for response in judging]


def test_chat_requires_printed_token_and_loopback_judging_does_not(serve_in_process):
    client, chat_query, judging_query = serve_in_process()
    assert get_statuses(client, chat_query)[0] == [200] * 3 and not judging_query
    for query in ("", "?token=", "?token=雪", chat_query[:-1], serve_in_process()[1]):
        assert get_statuses(client, query) == ([403] * 3, [200, 200, 200, 400])


@pytest.mark.parametrize("arguments", [(), ("--allow-host", "proxy.example")])
def test_remote_judging_requires_own_token_that_survives_restart(serve_in_process, monkeypatch, arguments):
    if not arguments:  # tests do not listen on other interfaces
        monkeypatch.setattr("ipaddress.IPv4Address.is_loopback", False)
    judging_query = serve_in_process(*arguments)[2]
    client = serve_in_process(*arguments)[0]
    assert get_statuses(client, "") == ([403] * 3, [403] * 4)
    assert get_statuses(client, judging_query) == ([403] * 3, [200, 200, 200, 400])


def test_chat_errors_name_flags(serve_in_process, monkeypatch):
    def fail(*_):
        raise UsageError("Out of memory: set `device=cpu`.")

    client, chat_query, _ = serve_in_process()
    monkeypatch.setattr(ChatService, "generate_replies", fail)
    response = client.post(f"/api/reply{chat_query}", json={"utterance": "雪"})
    assert response.json["error"] == "Out of memory: set --device cpu."


def test_models_of_several_runs_have_unique_labels(trained_run, tmp_path):
    def get_labels(*paths):
        return [model.label for model in open_registry(paths, ["smt"]).models]

    other_path = copy_run(trained_run, tmp_path / "news")
    assert get_labels(trained_run.path, other_path, trained_run.path) == ["run/smt", "news/smt"]
    assert len(set(get_labels(trained_run.path, other_path.rename(tmp_path / "run")))) == 2
    with pytest.raises(UsageError, match="no model step4"):
        open_registry([trained_run.path], ["step4"])


def test_port_in_use_raises_usage_error():
    with (
        socket.create_server(("127.0.0.1", 0)) as occupied_socket,
        pytest.raises(UsageError, match=re.escape("another `port`")),
    ):
        WebServer("127.0.0.1", occupied_socket.getsockname()[1])
