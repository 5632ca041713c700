"""Translation of Python parameter names in library messages into command-line flags.

Library messages write parameters in backticks, as `max_gap` or `k=3`. A command opts in by giving its option the
same Python name as the library's parameter.
"""

import re

import typer
from typer.core import TyperGroup, TyperOption

_PARAMETER_PATTERN = re.compile(r"`(\w+)(?:=([^`]*))?`")

_root_context: typer.Context | None = None


def set_root_context(context: typer.Context) -> None:
    """Record `context`, whose invoked subcommand defines the flags. Typer calls this before every command."""
    global _root_context
    _root_context = context


def substitute_flags(message: str, command_name: str | None = None) -> str:
    """Replace each backticked option of `command_name` (by default, the running command) with its flag."""
    if _root_context is None or "`" not in message:
        return message
    group = _root_context.command
    assert isinstance(group, TyperGroup)
    command = group.commands[command_name or str(_root_context.invoked_subcommand)]
    options = {option.name: option for option in command.params if isinstance(option, TyperOption)}
    return _PARAMETER_PATTERN.sub(
        lambda match: (match[1] in options and _format_option(options[match[1]], match[2])) or match[0], message
    )


def _format_option(option: TyperOption, value: str | None) -> str | None:
    """Return the arguments that set `option` to `value`, or None if there are none."""
    flag = f"-{option.name}" if f"-{option.name}" in option.opts else max(option.opts, key=len)
    if value is None:
        return flag
    if option.is_flag:
        return flag if value == "True" else next(iter(option.secondary_opts), None)
    return " ".join(f"{flag} {element}" for element in (value.split(",") if option.multiple else [value]))
