"""Runner profiles: merges beam_options.yaml, a user's options file and extra flags into Beam flags."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rensou.schemas.errors import UsageError, format_os_error
from rensou.storage.io.cpu import get_cpu_count

_Profiles = dict[str, dict[str, Any]]
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_CPU_COUNT_OPTIONS = ("direct_num_workers", "parallelism")  # for these options, 0 means the CPU count


@dataclass(frozen=True)
class RunnerProfile:
    flags: list[str]
    private_network: bool


def is_direct_runner(flags: Sequence[str]) -> bool:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--runner", nargs="?", const="", default="direct")
    return parser.parse_known_args(flags)[0].runner.lower() in ("direct", "directrunner")


def load_profile(
    profile: str = "direct", options_file: Path | None = None, extra_flags: Sequence[str] = ()
) -> RunnerProfile:
    # The default file is in the package directory in a wheel, and in the repository root in a checkout.
    directories = (_PACKAGE_DIRECTORY, _PACKAGE_DIRECTORY.parents[1])
    default_file = next(path for directory in directories if (path := directory / "beam_options.yaml").exists())
    layers = [_read_profiles(path) for path in (default_file, options_file) if path]
    if not any(profile in layer for layer in layers):
        profile_names = ", ".join(dict.fromkeys(name for layer in layers for name in layer))
        raise UsageError(f"Unknown profile {profile}: choose from {profile_names}.")
    options = {name: value for layer in layers for name, value in layer.get(profile, {}).items()}
    private_network = bool(options.pop("private_network", False))
    flags = [flag for name, value in options.items() for flag in _format_flags(name, value)]
    return RunnerProfile([*flags, *extra_flags], private_network)


def _read_profiles(path: Path) -> _Profiles:
    try:
        return msgspec.yaml.decode(path.read_bytes(), type=_Profiles)
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({format_os_error(error)}): check the path.") from None
    except msgspec.DecodeError as error:
        cause = " ".join(str(error).split())
        raise UsageError(f"{path} must map profile names to options, as beam_options.yaml does: {cause}") from None


def _format_flags(name: str, value: object) -> list[str]:
    if value is None or value is False:
        return []
    if value is True:
        return [f"--{name}"]
    if name in _CPU_COUNT_OPTIONS and value == 0:
        value = get_cpu_count()
    if isinstance(value, dict):
        value = msgspec.json.encode(value).decode()
    return [f"--{name}={item}" for item in (value if isinstance(value, list) else [value])]
