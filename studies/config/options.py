"""A user's options, from flags, a TOML file or keywords."""

import glob
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, ValidationError

from aoa.names import format_unknown_name
from aoa.trainers.checkpoints.metadata import check_format
from aoa.trainers.data import DataSource
from aoa.trainers.errors import InputError
from aoa.trainers.hyperparameters import TRAINING_HYPERPARAMETER_NAMES

CONFIG_FORMAT = 1
_MAX_CONFIG_BYTES = 2**20
_PATH_KEYS = ("data", "images", "masks", "out", "pretrained", "init_from")
_RUN_KEYS = ("study", "data", "out", "trials", "timeout", "samples", "sampler", "workers", "storage", "init_from")
_RESERVED_NAMES = {"data": "massachusetts", "pretrained": "none"}


def _parse_list(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [value] if isinstance(value, int) else value


def _convert_path(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


Count = Annotated[int, BeforeValidator(_reject_boolean)]
IntegerList = Annotated[tuple[int, ...], BeforeValidator(_parse_list), Field(min_length=1)]
PathText = Annotated[str, BeforeValidator(_convert_path), Field(min_length=1)]


class StudyOptions(BaseModel):
    """The options of a study. None means the stored value, or else the default for the device."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    study: str | None = None
    model: str | Callable[..., Any] | None = None
    quantum: bool = False
    compact: bool | None = None
    pretrained: bool | PathText | None = None
    init_from: PathText | None = None
    space: dict[str, Any] = {}

    data: PathText | None = None
    images: PathText | None = None
    masks: PathText | None = None
    bands: IntegerList | None = None
    road_values: IntegerList | None = None
    ignore_values: IntegerList | None = None
    road_width: Annotated[float, BeforeValidator(_reject_boolean)] | None = None
    label_filter: str | None = None

    trials: Count | None = Field(None, ge=1, le=10**6)
    timeout: float | None = Field(None, gt=0)
    samples: Count | None = Field(None, ge=4, le=10**10)
    final_samples: Count | None = Field(None, ge=0, le=10**10)
    crop: Count | None = Field(None, ge=16, le=4096)
    sampler: Literal["aoa", "aoa-published", "tpe", "gp", "cmaes", "random"] | None = None
    seed: Count | None = Field(None, ge=0, lt=2**32)
    prune: bool | None = None
    adapt: bool | None = None

    out: PathText | None = None
    device: str = "auto"
    workers: Count | None = Field(None, ge=1, le=256)
    storage: SecretStr | None = None
    scheduler: str | None = None
    checkpoint_seconds: float = Field(10, ge=0)

    @property
    def source(self) -> DataSource:
        """The data, by absolute paths, because workers and later commands start in other directories."""
        data = _resolve_path("data", self.data, Path())
        images, masks = (_resolve_selection(value, data, Path()) for value in (self.images, self.masks))
        return DataSource(
            data,
            images,
            masks,
            bands=self.bands,
            road_values=self.road_values,
            ignore_values=self.ignore_values,
            road_width=self.road_width,
            label_filter=self.label_filter,
        )

    @property
    def encoder_weights(self) -> bool | str | None:
        return False if self.pretrained == "none" else _resolve_path("pretrained", self.pretrained, Path())


def _resolve_path(key: str, value: Any, base: Path) -> Any:
    if not isinstance(value, str) or not value:
        return value
    path = base / Path(value).expanduser()
    return value if value == _RESERVED_NAMES.get(key) and not path.exists() else str(path.resolve())


def _resolve_selection(value: Any, data: Any, base: Path) -> Any:
    """Resolve --images or --masks. A path inside `data` stays relative, so that it moves with that directory."""

    def exists_in(directory: Path) -> bool:
        return (directory / value).exists() or any(glob.iglob(value, root_dir=directory, recursive=True))  # noqa: PTH207

    is_relative = isinstance(value, str) and value and not Path(value).expanduser().is_absolute()
    if is_relative and isinstance(data, str | Path) and (exists_in(Path(data).expanduser()) or not exists_in(base)):
        return value
    return _resolve_path("images", value, base)


def read_config(path: Path, data: Any = None) -> dict[str, Any]:
    """Return the options in the TOML file `path`. Relative paths start at its directory, or inside `data`."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_CONFIG_BYTES + 1)
        if len(content) > _MAX_CONFIG_BYTES:
            raise InputError(f"{path} is larger than 1 MiB, which no config file needs.")
        values = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "Text needs straight quotes; a Windows path needs 'single' ones."
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from None
    values = {key.replace("-", "_"): value for key, value in values.items()}
    check_format(values.pop("format", CONFIG_FORMAT), CONFIG_FORMAT, path)
    space = values.get("space")
    if isinstance(space, dict) and (misplaced_keys := [key for key in _RUN_KEYS if key in space]):
        raise InputError(f"In {path}, {misplaced_keys[0]} is under [space]. Move it above that line.")
    for key in _PATH_KEYS:
        if isinstance(text := values.get(key), str) and any(character < " " for character in text):
            raise InputError(f"In {path}, a backslash in {key} reads as an escape. Put the path in 'single' quotes.")
    paths = {key: _resolve_path(key, values[key], path.parent) for key in _PATH_KEYS if key in values}
    for key in paths.keys() & {"images", "masks"}:
        paths[key] = _resolve_selection(values[key], data or paths.get("data"), path.parent)
    return values | paths


def resolve_options(options: Mapping[str, Any], config: Path | None = None) -> StudyOptions:
    """Return the options of the file `config`, overridden by those `options` that are not None."""
    values = read_config(config, options.get("data")) if config else {}
    try:
        return StudyOptions(**values | {key: value for key, value in options.items() if value is not None})
    except ValidationError as error:
        raise InputError(" ".join(dict.fromkeys(map(_describe_error, error.errors())))) from None


def _describe_error(error: Any) -> str:
    key = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        if key in TRAINING_HYPERPARAMETER_NAMES:
            return f"{key} is a search parameter. Put it under [space]."
        return format_unknown_name("setting", key, StudyOptions.model_fields)
    value = "" if key == "storage" else f" {error['input']!r}"
    return f"Wrong value{value} for {key}: {error['msg'][0].lower()}{error['msg'][1:]}."
