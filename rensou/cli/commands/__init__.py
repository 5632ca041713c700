"""One module per command. COMMANDS lists them in the order of `rensou --help`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rensou.cli.commands import (
    build,
    captions,
    clip,
    demo,
    embed,
    evaluate,
    experiment,
    export,
    info,
    recognize,
    remove,
    reply,
    report,
    score,
    serve,
    split,
    train,
    turns,
    verify,
)


class CommandSpec(NamedTuple):
    function: Callable[..., None]
    epilog: str
    context_settings: dict[str, Any] | None = None


def _define_beam_command(function: Callable[..., None], example: str) -> CommandSpec:
    epilog = f"Other flags are passed to Beam, as --name=value.\n\nExample: {example}"
    return CommandSpec(function, epilog, {"ignore_unknown_options": True})


COMMANDS = [
    CommandSpec(demo.demo, "Example: rensou demo"),
    _define_beam_command(build.build, "rensou build ~/recordings -o dataset"),
    _define_beam_command(embed.embed, "rensou embed dataset --encoder facebook/dinov2-small"),
    CommandSpec(captions.captions, "Example: rensou captions news.ts > news.vtt"),
    CommandSpec(turns.turns, "Example: rensou turns news.ts"),
    CommandSpec(info.info, "Example: rensou info dataset --recordings"),
    CommandSpec(verify.verify, "Example: rensou verify dataset"),
    CommandSpec(remove.remove, "Example: rensou remove dataset news.ts"),
    CommandSpec(split.split, "Example: rensou split dataset --by series"),
    CommandSpec(report.report, "Example: rensou report dataset"),
    CommandSpec(clip.clip, "Example: rensou clip dataset 42 -o pair.mp4"),
    CommandSpec(serve.serve, "Example: rensou serve run"),
    CommandSpec(score.score, "Example: rensou score ratings.csv"),
    CommandSpec(train.train, "Example: rensou train all dataset -o run"),
    CommandSpec(reply.reply, "Example: rensou reply run --model step3 こんにちは"),
    CommandSpec(evaluate.evaluate, "Example: rensou evaluate run"),
    CommandSpec(experiment.experiment, "Example: rensou experiment dataset -o experiment --seeds 5"),
    CommandSpec(recognize.recognize, "Example: rensou recognize questions.tsv > nbest.jsonl"),
    _define_beam_command(export.export, "rensou export dataset -o chat --format chat"),
]
