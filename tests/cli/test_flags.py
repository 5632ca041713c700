import pytest
import typer

from rensou.cli import app, flags


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("build", "`max_gap` must be positive", "--max-gap must be positive"),
        ("build", "set `output`, or pass `restore=True`", "set --output, or pass --restore"),
        ("build", "run `rensou verify`; `beam` and `restore=False`", "run `rensou verify`; `beam` and `restore=False`"),
        ("reply", "`k=3` and `associations`", "-k 3 and --nearest"),
        ("train", "`kinds=dialogue,thought` `speaker_changed=False`", "--kind dialogue --kind thought --same-speaker"),
        ("evaluate", "list it in `models`", "list it in --model"),
    ],
)
def test_parameters_of_running_command_become_flags(monkeypatch, command, message, expected):
    context = typer.Context(typer.main.get_command(app))
    context.invoked_subcommand = command
    monkeypatch.setattr(flags, "_root_context", context)
    assert flags.substitute_flags(message) == expected


def test_library_error_is_printed_with_flag(cli, tmp_path):
    assert cli("reply", tmp_path, "text", "--input-nbest", 0, status=2).err.startswith("--input-nbest must be")
