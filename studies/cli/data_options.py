"""The command-line options that say how data is located and decoded, which several commands share."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from aoa.trainers.errors import InputError

if TYPE_CHECKING:
    from aoa.trainers.data import DataSource

DataOptions = dict[str, Any]
Command = Callable[..., None]

_LOCATION_OPTIONS = {
    "images": Annotated[str | None, Option(metavar="PATH", help="The images, if the layout is not recognized.")],
    "masks": Annotated[
        str | None, Option(metavar="PATH", help="The masks, or labels as GeoJSON, GeoPackage or Shapefile.")
    ],
}
_DECODING_OPTIONS = {
    "bands": Annotated[str | None, Option(metavar="1,2,3", help="The bands to read. By default all but alpha.")],
    "road_values": Annotated[str | None, Option(metavar="1,2", help="The mask values that mean road.")],
    "ignore_values": Annotated[
        str | None, Option(metavar="255", help="The mask values that count in no loss or metric.")
    ],
    "road_width": Annotated[
        float | None, Option(metavar="METERS", help="The full width of a centerline. By default 6 for vector lines.")
    ],
    "label_filter": Annotated[
        str | None,
        Option(metavar="WHERE", help="Selects the roads among vector labels, as in \"highway = 'primary'\"."),
    ],
}


def add_data_options(omitted_names: Collection[str] = ()) -> Callable[[Command], Command]:
    """Return a decorator that expands a command's keyword-only parameter `data_options` into the shared options.

    Args:
        omitted_names: The options that the command does not take.
    """
    options = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in (_LOCATION_OPTIONS | _DECODING_OPTIONS).items()
        if name not in omitted_names
    ]

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            data_options = {option.name: arguments.pop(option.name) for option in options}
            command(data_options=data_options, **arguments)

        signature = inspect.signature(command)
        parameters, index = list(signature.parameters.values()), list(signature.parameters).index("data_options")
        parameters[index : index + 1] = options
        run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        return run_command

    return decorate_command


def resolve_data_source(data: str | None, data_options: DataOptions) -> "DataSource | None":
    """Return the source that the directory `data` and `data_options` describe, or None if they name no files."""
    from aoa.studies.config.options import resolve_options

    source = resolve_options({"data": data, **data_options}).source
    if source.synthetic and any(map(data_options.get, _DECODING_OPTIONS)):
        raise InputError(
            "--bands, --road-values, --ignore-values, --road-width and --label-filter require a data directory."
        )
    return None if source.synthetic else source
