"""rensou serve"""

import functools
import shlex
from pathlib import Path
from typing import Annotated

import typer

from rensou.cli.console import log_message, print_fields
from rensou.cli.flags import substitute_flags


def serve(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Runs, or one experiment.")],
    models: Annotated[list[str] | None, typer.Option("--model", help="Serve only this model. May be repeated.")] = None,
    input_nbest: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="Judge each model on the first N input candidates. May be repeated."),
    ] = None,
    form: Annotated[
        str | None,
        typer.Option(
            help="criteria (the first paper's four) or appropriate (informative and natural). "
            "[default: criteria, or appropriate for candidate counts]"
        ),
    ] = None,
    prompts: Annotated[
        str | None, typer.Option(metavar="FILE", help="Utterances whose replies are judged. [default: the test split]")
    ] = None,
    items: Annotated[
        int | None, typer.Option(help="The number of prompts. [default: 50 of the test split, or all of FILE]")
    ] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="The number of replies judged per model and prompt.")] = 1,
    ratings: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="The CSV to write. [default: in RUN/judging]")
    ] = None,
    no_chat: Annotated[bool, typer.Option("--no-chat", help="Serve only the judging page.")] = False,
    host: Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 is all interfaces.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8765,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An additional host name to accept. May be repeated.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Serve a chat page and a blind judging page for trained models."""
    from rensou.evaluation.studies.judging import JudgingService
    from rensou.evaluation.studies.model_registry import open_registry
    from rensou.evaluation.studies.plan import NothingToJudgeError, plan_study
    from rensou.web.app import create_app
    from rensou.web.chat import ChatService, list_chat_models
    from rensou.web.security import AccessTokens, append_token
    from rensou.web.server import WebServer

    log_warning, log_error = (functools.partial(log_message, style=style) for style in ("yellow", "red"))
    registry = open_registry(runs, models or (), input_nbest or (), device)
    has_chat = not no_chat and bool(list_chat_models(registry))
    judging, judging_line, score_line = None, "", ""
    try:
        plan = plan_study(registry, form, prompts=prompts, items=items, k=k, ratings=ratings, log_warning=log_warning)
        judging = JudgingService(plan, log_warning)
    except NothingToJudgeError as error:
        if not has_chat:
            raise
        judging_line = f"none. {substitute_flags(str(error))}"
    server = WebServer(host or "127.0.0.1", port)
    chat = ChatService(registry) if has_chat else None
    if chat:
        chat.load_models(lambda label: log_message(f"Loading {label}"))
    tokens = AccessTokens()
    if judging:
        if not server.is_loopback or allow_host:  # another host name means that a proxy forwards remote requests
            tokens = AccessTokens(judging=judging.prepare_study())
        elif not chat or registry.experiment_path:
            judging.prepare_study()
        judging_line = append_token(f"{server.url}/judge", tokens.judging)
        score_paths = filter(None, [registry.experiment_path, judging.plan.ratings_path])
        score_line = shlex.join(["rensou", "score", *map(str, score_paths)])
    app = create_app(chat, judging, tokens, [*server.host_names, *(allow_host or ())], log_error, substitute_flags)
    chat_line = append_token(f"{server.url}/", tokens.chat) if chat else ""
    print_fields([("Chat", chat_line), ("Judging", judging_line), ("Scores", score_line)])
    print("Stop with Ctrl-C.", flush=True)
    server.serve_forever(app)
    if judging:
        judging.update_files()
