"""The command and config file that reproduce a run."""

import json
import shlex
from pathlib import Path
from typing import Any

from aoa.studies.config.run_config import RunConfig
from aoa.studies.storage.run_directory import SOURCE_DIRECTORY


def format_reproduction(run_config: RunConfig, directory: Path) -> tuple[str, str]:
    """Return the command that repeats the run of `directory` in a new one, and the config file it needs, if any."""
    source = vars(run_config.source) if run_config.source else {}
    overrides = dict(run_config.space_changes)
    pretrained = overrides.pop("pretrained", True)
    options = {
        "study": run_config.study,
        "model": run_config.own_builder,
        **{key: ",".join(map(str, value)) if isinstance(value, tuple) else value for key, value in source.items()},
        "pretrained": None if pretrained is True else pretrained or "none",
        "init_from": directory / SOURCE_DIRECTORY if run_config.init_from else None,
        "config": "study.toml" if overrides else None,
        **run_config.model_dump(include={"trials", "timeout", "final_samples", "sampler", "seed"}),
        "samples": run_config.samples if run_config.cost_unit == "samples" else None,
        "crop": None if run_config.searches_crop_size else run_config.space.crop,
        "out": f"{directory.name}-again",
    }
    arguments = ["aoa-tune"]
    for name, value in options.items():
        if value is not None:
            arguments += [f"--{name.replace('_', '-')}", str(value)]
    arguments += ["--compact" if run_config.compact else "--full-size", *["--quantum"] * run_config.quantum]
    arguments += ["--no-prune"] * (not run_config.prune) + ["--adapt"] * run_config.adapt
    config = "".join(f"{_format_toml(name)} = {_format_toml(override)}\n" for name, override in overrides.items())
    return shlex.join(arguments), config and f"[space]\n{config}"


def _format_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_format_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
