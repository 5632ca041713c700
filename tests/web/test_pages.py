"""Browser tests of the chat and judging pages against a `rensou serve` process."""

import csv
import json
import re

import pytest

from rensou.training.stage_registry import STAGES
from rensou.transforms.text import join_tokens
from tests.support.commands import run_rensou
from tests.support.datasets.written_datasets import INJECTION_PAYLOAD

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

FORMULA = '=HYPERLINK("x")<img src=x onerror=alert(1)>'


def fits_mobile_viewport(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return page.evaluate("document.documentElement.scrollWidth") == 360


def test_chat_shows_every_reply_with_frames_and_phrases(trained_run, start_server, open_page):
    server = start_server(trained_run.path)
    page = open_page(server.first_printed_url)
    for utterance in (INJECTION_PAYLOAD, "雪が降る"):
        page.keyboard.insert_text(utterance)
        page.keyboard.press("Enter")
        expect(page.locator(".utterance").first).to_have_text(utterance)
    latest_exchange, models = page.locator(".exchange").first, ["seq2seq", "step3", "smt", "retrieval"]
    assert latest_exchange.locator(".reply .model").all_inner_texts() == models
    replies = {model: trained_run.reply("雪が降る", model, associations=3, explain=True) for model in models}
    assert latest_exchange.locator(".reply .speech").all_text_contents() == [reply.text for reply in replies.values()]

    associations = [association for association in replies["step3"].associations if association.word.isalnum()]
    assert (
        latest_exchange.locator(".word").all_inner_texts() == [association.word for association in associations] != []
    )
    cosines = [float(text) for text in latest_exchange.locator(".cosine").all_inner_texts()]
    assert cosines == pytest.approx(
        [frame.cosine for association in associations for frame in association.frames], abs=1e-3
    )
    page.wait_for_load_state("networkidle")
    assert latest_exchange.locator("img").evaluate_all("images => images.map((image) => image.naturalWidth)") == [
        192
    ] * len(cosines)
    assert latest_exchange.locator(".origin span").first.text_content() == INJECTION_PAYLOAD
    phrases = [phrase for model in ("smt", "retrieval") for phrase in replies[model].explanation.phrases]
    assert latest_exchange.locator(".target").all_inner_texts() == [" ".join(phrase.target) for phrase in phrases] != []

    page.keyboard.insert_text("あ " * 1001)
    page.keyboard.press("Enter")
    expect(page.locator("#error")).to_contain_text("shorten it")
    assert page.locator("b, img[src=x]").count() == 0 and fits_mobile_viewport(page)
    assert all(url.startswith(server.url) for url in page.requests)
    page.reload()
    page.locator("input").evaluate("input => { input.value = 'あ'.repeat(2_000_000); input.hidden = true; }")
    page.click("text=Send")
    expect(page.locator("#error")).to_contain_text("exceeds 1,000 words or 50,000 characters")

    page.click("text=Judging")  # a judge who then uses this browser
    page.goto(server.url)
    expect(page.locator("h1")).to_have_text("No access")
    assert not re.search("|".join(STAGES), page.content())


def join_study(open_page, server, name, responses):
    page = open_page("about:blank")
    page.on("requestfinished", lambda request: responses.append(request.response()))
    page.goto(f"{server.url}/judge")
    expect(page.locator("#join input")).to_be_focused()
    page.keyboard.insert_text(name)
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_text(name)
    return page


def rate_reply(page, get_keystrokes):
    """Rate the displayed reply by keyboard, and return its (utterance, reply) texts."""
    displayed, count = (page.text_content("#utterance"), page.text_content("#reply")), page.text_content("#count")
    page.keyboard.type(get_keystrokes(*displayed))
    page.keyboard.press("Enter")
    expect(page.locator("#count")).not_to_have_text(count)
    return displayed


def make_rating_function(judge):
    return lambda utterance, reply: "".join(str(len(text) % 3) for text in (reply, utterance, judge, reply + utterance))


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_two_judges_complete_study_across_server_restart(trained_run, start_server, open_page, tmp_path):
    ratings, responses = tmp_path / "ratings.csv", []
    arguments = trained_run.path, "--ratings", ratings, "--no-chat"
    server = start_server(*arguments)
    pages = {name: join_study(open_page, server, name, responses) for name in ("髙橋", FORMULA)}
    displayed_by_judge = {name: [] for name in pages}
    for name in [*pages, *pages]:
        previous_row_count = len(read_csv_rows(ratings)) if ratings.exists() else 0
        displayed_by_judge[name].append(rate_reply(pages[name], make_rating_function(name)))
        assert len(read_csv_rows(ratings)) > previous_row_count

    server.kill()
    server.wait()
    first_page = pages["髙橋"]
    first_page.keyboard.type("2222\n")
    expect(first_page.locator("#error")).to_contain_text("cannot be reached")
    expect(first_page.locator("#count")).to_contain_text("Reply 3 of")
    server = start_server(*arguments, port=server.port)
    for _ in range(4):
        first_page.keyboard.press("ArrowUp")
    pages[FORMULA] = join_study(open_page, server, FORMULA, responses)  # in a new browser context
    for name, page in pages.items():
        expect(page.locator("#count")).to_contain_text("Reply 3 of")
        assert fits_mobile_viewport(page)
        while page.is_visible("#task"):
            displayed_by_judge[name].append(rate_reply(page, make_rating_function(name)))
        expect(page.locator("#end")).to_be_visible()
        assert page.locator("img").count() == 0

    items = trained_run.read_test_items()
    expected_replies = {
        (model, item.utterance): join_tokens(reply.tokens)
        for model in trained_run.models
        for item, (reply,) in zip(items, trained_run.replies(items, model), strict=True)
    }
    for displayed in displayed_by_judge.values():
        assert sorted(displayed) == sorted({(utterance, reply) for (_, utterance), reply in expected_replies.items()})
    study = json.loads(ratings.with_suffix(".study.json").read_bytes())
    utterances = {question["item"]: question["utterance"] for question in study["questions"]}
    rows = read_csv_rows(ratings)
    assert len(rows) == 2 * len(expected_replies) and {row["judge"] for row in rows} == {"髙橋", "'" + FORMULA}
    for model, item, judge, *values in (list(row.values())[:7] for row in rows):
        assert "".join(values) == make_rating_function(judge.removeprefix("'"))(
            utterances[item], expected_replies[model, utterances[item]]
        )

    response_text = " ".join(
        f"{response.url} {response.headers} {response.text()}" for response in responses if "icon" not in response.url
    )
    assert "utterance" in response_text and not re.search("|".join([*STAGES, study["secret"]]), response_text)
    scores = json.loads(run_rensou("score", ratings, "--json").stdout)
    assert [(score["model"], score["ratings"]) for score in scores["models"]] == [
        (model, 6) for model in sorted(trained_run.models)
    ]


def test_appropriate_form_supports_clicks_and_rating_correction(trained_run, start_server, open_page, tmp_path):
    (tmp_path / "prompts.txt").write_text("雪が降る\n\n電車が来た\n", "utf-8")
    options = ["--form", "appropriate", "--model", "retrieval", "--prompts", tmp_path / "prompts.txt"]
    page = join_study(open_page, start_server(trained_run.path, *options, "--ratings", tmp_path / "r.csv"), "Mori", [])
    page.keyboard.type("21\n")  # 2 is not a valid value, and the second criterion is unanswered
    assert page.is_disabled("#save")
    page.locator(".answers button").nth(2).click()
    page.click("#save")
    expect(page.locator("#count")).to_have_text("Reply 2 of 2")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("[aria-pressed=true]")).to_have_text(["1 Yes", "0 No"])
    rate_reply(page, lambda *_: "11")
    page.reload()
    expect(page.locator("#count")).to_have_text("Reply 2 of 2")
    rate_reply(page, lambda *_: "01")
    stdout = run_rensou("score", tmp_path / "r.csv").stdout
    assert stdout.splitlines()[1].split()[:4] == ["retrieval", "0.500", "1.000", "0.500"]
