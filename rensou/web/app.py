"""Routes of the chat and judging pages. The only files served are the pages' static assets."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import msgspec
from flask import Blueprint, Flask, Response, abort, redirect, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from rensou.evaluation.studies.judging import MAX_NAME_LENGTH, JudgeInputError, JudgingService
from rensou.schemas.errors import InputError, RensouError
from rensou.training.api import MAX_INPUT_LENGTH
from rensou.web.chat import LENGTH_ERROR, ChatService
from rensou.web.security import AccessTokens, append_token, register_security_hooks, require_token

MAX_BODY_BYTES = 1 << 18


@dataclass
class _ReplyRequest:
    utterance: str


@dataclass
class _ViewRequest:
    judge: str
    position: int | None = None


@dataclass
class _RatingRequest:
    study_token: str
    judge: str
    position: int
    values: list[int]


def create_app(
    chat: ChatService | None,
    judging: JudgingService | None,
    tokens: AccessTokens,
    allowed_hosts: Collection[str] = (),
    log_error: Callable[[str], None] = lambda _: None,
    format_message: Callable[[str], str] = str,
) -> Flask:
    """Create the WSGI application.

    `log_error` receives the errors that only the server's operator can fix. `format_message` rewrites the parameter
    names in the chat's errors.
    """
    app = Flask("rensou.web")
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    register_security_hooks(app, allowed_hosts)
    app.register_error_handler(HTTPException, _handle_http_error)
    app.register_blueprint(_build_judging_routes(judging, tokens, log_error))
    if chat:
        app.register_blueprint(_build_chat_routes(chat, tokens, format_message))
    else:
        app.add_url_rule("/", "home", lambda: redirect(append_token("judge", request.args.get("token"))))
    return app


def _build_chat_routes(chat: ChatService, tokens: AccessTokens, format_message: Callable[[str], str]) -> Blueprint:
    routes = Blueprint("chat", __name__)
    require_token(routes, tokens.chat, "The chat needs its token: open the Chat address that the server printed.")

    @routes.get("/")
    def render_chat_page() -> str:
        return render_template(
            "chat.html",
            models=[model.chat_label for model in chat.models],
            examples=chat.examples,
            judging_url=append_token("judge", tokens.judging),
            max_length=MAX_INPUT_LENGTH,
            length_error=LENGTH_ERROR,
        )

    @routes.post("/api/reply")
    def generate_replies() -> Response:
        if (request.content_length or 0) > MAX_BODY_BYTES:
            abort(413, LENGTH_ERROR)
        try:
            return _build_json_response({"replies": chat.generate_replies(_parse_body(_ReplyRequest).utterance)})
        except RensouError as error:
            abort(400 if isinstance(error, InputError) else 500, format_message(str(error)))

    @routes.get("/frames/<int:run_index>/<recording_id>/<int(max=2147483647):frame_index>.jpg")
    def get_thumbnail(run_index: int, recording_id: str, frame_index: int) -> Response:
        jpeg = chat.read_thumbnail(run_index, recording_id, frame_index) or abort(404)
        return Response(jpeg, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    return routes


def _build_judging_routes(
    judging: JudgingService | None, tokens: AccessTokens, log_error: Callable[[str], None]
) -> Blueprint:
    routes = Blueprint("judging", __name__)
    if tokens.judging:
        require_token(routes, tokens.judging, "Judging needs its token: ask the organiser for the full address.")

    @routes.get("/judge")
    def render_judging_page() -> str:
        return render_template("judge.html", form=judging and judging.plan.form, max_name_length=MAX_NAME_LENGTH)

    if judging is None:
        return routes

    def build_response(action: Callable[[], object]) -> Response:
        """Run `action`. Internal errors may contain model names, so they are logged and not sent to the judge."""
        try:
            return _build_json_response(action())
        except JudgeInputError as error:
            abort(400, str(error))
        except (RensouError, OSError) as error:
            log_error(f"A judging request failed: {error}")
            abort(500, "The server cannot read or save ratings. Contact its operator, then try again.")

    @routes.post("/api/view")
    def get_view() -> Response:
        body = _parse_body(_ViewRequest)
        return build_response(lambda: judging.get_view(body.judge, body.position))

    @routes.post("/api/overview")
    def list_questions() -> Response:
        body = _parse_body(_ViewRequest)
        return build_response(lambda: {"questions": judging.list_questions(body.judge)})

    @routes.post("/api/rate")
    def save_rating() -> Response:
        body = _parse_body(_RatingRequest)
        return build_response(lambda: judging.save_rating(body.study_token, body.judge, body.position, body.values))

    return routes


def _parse_body[T](body_type: type[T]) -> T:
    try:
        return msgspec.json.decode(request.get_data(), type=body_type)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        abort(400, f"Invalid request body ({error}).")


def _build_json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, mimetype="application/json")


def _handle_http_error(error: HTTPException) -> ResponseReturnValue:
    if request.method == "POST":
        return _build_json_response({"error": error.description}, error.code or 500)
    if error.code == 403:
        return render_template("forbidden.html", message=error.description), 403
    return Response(error.description, error.code, mimetype="text/plain")
