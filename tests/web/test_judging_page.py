"""Browser tests of the judging page's controls, against a server in this process that requires the judges' token."""

import threading

import pytest
from werkzeug.serving import make_server

from rensou.evaluation.studies.judging import JudgingService
from rensou.evaluation.studies.model_registry import open_registry
from rensou.evaluation.studies.plan import plan_study
from rensou.web.app import create_app
from rensou.web.security import AccessTokens
from tests.support.datasets.written_datasets import INJECTION_PAYLOAD

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


@pytest.fixture
def page(trained_run, tmp_path, open_page):
    """A judge's page at reply 2 of 3, after rating reply 1 with (1, 1). It has an added `get_saved_values` method."""
    plan = plan_study(open_registry([trained_run.path], ["retrieval"]), "appropriate", ratings=tmp_path / "r.csv")
    judging = JudgingService(plan)
    tokens = AccessTokens(judging=judging.prepare_study())
    server = make_server("127.0.0.1", 0, create_app(None, judging, tokens), threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    page = open_page(f"http://127.0.0.1:{server.port}/?token={tokens.judging}")
    page.get_saved_values = lambda: [question.values for question in judging.list_questions("Mori")]
    page.fill("#join input", "Mori")
    press_keys(page, ["Enter"], 1)
    press_keys(page, ["1", "1", "Enter"], 2)
    yield page
    server.shutdown()


def press_keys(page, keys, expected_reply_number):
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("#count")).to_have_text(f"Reply {expected_reply_number} of 3")


@pytest.mark.parametrize("control", ["ArrowRight", "#next", "#task .show-overview", "#sign-out"])
def test_changed_rating_is_saved_on_leaving(page, control):
    press_keys(page, ["ArrowLeft"], 1)
    expect(page.locator("#save-status")).to_have_text("Saved")
    page.keyboard.press("0")
    expect(page.locator("#save-status")).to_have_text("Not saved")
    (page.click if control.startswith("#") else page.keyboard.press)(control)
    expect(page.get_by_text("Reply 1 of 3")).to_be_hidden()
    assert page.get_saved_values() == [(0, 1), None, None]


def test_failed_save_prevents_leaving(page):
    page.route("**/api/rate*", lambda route: route.abort())
    press_keys(page, ["0", "1", "ArrowLeft"], 2)
    expect(page.locator("#error")).to_contain_text("cannot be reached")
    expect(page.locator("#save-status")).to_have_text("Not saved")
    page.unroute("**/api/rate*")
    press_keys(page, ["ArrowLeft"], 1)
    assert page.get_saved_values() == [(1, 1), (0, 1), None]


def test_enter_saves_focused_answer_unless_a_later_key_changed_it(page):
    press_keys(page, ["ArrowLeft"], 1)
    page.locator(".answers button").first.focus()
    press_keys(page, ["Enter"], 2)
    page.locator(".answers button").first.click()
    press_keys(page, ["ArrowUp", "1", "0", "Enter"], 3)
    assert page.get_saved_values() == [(0, 1), (1, 0), None]


def test_slow_save_is_shown_and_ignores_keys(page):
    pending_routes = []
    page.route("**/api/rate*", lambda route: pending_routes.append(route))
    with page.expect_request("**/api/rate*"):
        press_keys(page, ["0", "0", "Enter", "ArrowUp", "1", "Enter"], 2)
    expect(page.locator("#save-status")).to_have_text("Saving…")
    expect(page.locator("#save")).to_have_text("Saving…")
    (route,) = pending_routes
    route.continue_()
    press_keys(page, [], 3)
    expect(page.locator("#save")).to_have_text("Save and go on")
    assert page.get_saved_values() == [(1, 1), (0, 0), None]


def test_skipped_reply_keeps_its_draft_and_returns(page):
    page.keyboard.press("1")
    page.click("#next")
    press_keys(page, [], 3)
    assert page.is_disabled("#next")
    press_keys(page, ["0", "0", "Enter"], 2)
    page.keyboard.type("0\n")
    expect(page.locator("#end")).to_be_visible()
    assert page.get_saved_values() == [(1, 1), (1, 0), (0, 0)]


def test_overview_lists_ratings_and_jumps_to_a_reply(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.click("#task .show-overview")
    expect(page.locator("#overview li button > :last-child")).to_have_text(["1 1", "Not rated", "Not rated"])
    utterances = page.locator("#overview .texts > :first-child").all_text_contents()
    assert INJECTION_PAYLOAD in utterances and page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("#overview li button").last.click()
    press_keys(page, [], 3)
    assert page.text_content("#utterance") == utterances[-1]
