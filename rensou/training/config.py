"""Stage settings, merged from a YAML config file and keyword overrides.

A top-level key that is a stage name holds that stage's section. Any other top-level key applies to every stage that
has a setting of that name.
"""

import dataclasses
import difflib
import math
import os
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import yaml

from rensou.schemas.errors import InputError, UsageError
from rensou.storage.io.tabular import detect_file_encoding, open_lines
from rensou.training.stage_registry import STAGES, import_stage

Config = Mapping[str, Any]


class _UniqueKeyLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if duplicate_key := next((key for key in keys if keys.count(key) > 1), None):
            raise yaml.YAMLError(f"duplicate key {duplicate_key}")
        return super().construct_mapping(node, deep)


def load_config(config: str | os.PathLike[str] | Config | None) -> Config:
    """Return `config` as a mapping. A path is read as YAML."""
    return config if isinstance(config, Mapping) else _read_config(config) if config else {}


def _read_config(path: str | os.PathLike[str]) -> Config:
    hint = "write one `setting: value` per line"
    try:
        with open_lines(os.fspath(path), detect_file_encoding(os.fspath(path))) as lines:
            config = yaml.load("".join(lines), _UniqueKeyLoader)
    except InputError as error:
        raise UsageError(f"{path}: {error}") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML ({' '.join(str(error).split())}): {hint}.") from None
    if not isinstance(config, dict | None):
        raise UsageError(f"{path} is not a YAML mapping: {hint}.")
    return config or {}


def get_setting_names(stage: str) -> list[str]:
    return [field.name for field in dataclasses.fields(import_stage(stage).settings)]


def merge_explicit_settings(stages: Collection[str], config: Config, overrides: Config) -> dict[str, dict[str, Any]]:
    """Return each stage's explicitly set values. Precedence: `overrides`, the stage's section, the top level."""
    top_level = {key: value for key, value in config.items() if key not in STAGES}
    for key in top_level:
        # `stages` is checked first, because importing another stage may import torch.
        if not any(key in get_setting_names(stage) for stage in (*stages, *STAGES)):
            valid_names = [*STAGES, *(name for stage in stages for name in get_setting_names(stage))]
            raise _build_unknown_setting_error(key, "No stage has a", valid_names)
    settings_by_stage = {}
    for stage in stages:
        names, section = get_setting_names(stage), config.get(stage) or {}
        if not isinstance(section, Mapping):
            raise UsageError(f"The section {stage} is not a mapping: indent one `setting: value` per line below it.")
        if unknown_keys := [key for key in section if key not in names]:
            raise _build_unknown_setting_error(unknown_keys[0], f"{stage} has no", names)
        merged = {**top_level, **section, **overrides}
        settings_by_stage[stage] = {name: merged[name] for name in names if name in merged}
    return settings_by_stage


def _build_unknown_setting_error(key: object, prefix: str, valid_names: list[str]) -> UsageError:
    if close_matches := difflib.get_close_matches(str(key).lower(), valid_names, 1):
        hint = f"write {close_matches[0]}"
    else:
        hint = f"choose from {', '.join(dict.fromkeys(valid_names))}" if valid_names else "remove it"
    return UsageError(f"{prefix} setting {key}: {hint}.")


def build_settings(stage: str, values: Config) -> Any:
    """Validate `values`, and convert them to the settings dataclass of `stage`."""
    try:
        # Not strict, because YAML parses 1e-3 as a string.
        settings = msgspec.convert(values, import_stage(stage).settings, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"A setting of {stage} is invalid ({str(error).replace('$.', '')}): correct it.") from None
    # msgspec does not set defaults on the instance, which would omit them from the stage record.
    settings = dataclasses.replace(settings)
    for name, value in msgspec.to_builtins(settings).items():
        if isinstance(value, float) and not math.isfinite(value):
            raise UsageError(f"The setting {name} of {stage} must be finite, got {value}.")
    return settings
