"""Compares runs: a table of metrics and costs, their convergence, and their predictions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas
from matplotlib.figure import Figure

from aoa.plots import escape_mathtext
from aoa.studies.held_out import select_own_scenes
from aoa.studies.reporting.figures import plot_comparison, render_png
from aoa.studies.reporting.tables import format_csv, format_markdown
from aoa.studies.storage.run_directory import CONFIG_FILE, load_study
from aoa.studies.trained_run import TrainedRun
from aoa.trainers.atomic_write import write_atomically
from aoa.trainers.data import Dataset, DataSource, to_rgb
from aoa.trainers.errors import InputError
from aoa.trainers.scores.cost import measure_cost
from aoa.trainers.scores.metric_names import METRIC_NAMES
from aoa.trainers.scores.previews import LEGEND, render_labels, render_prediction, select_example_tiles
from aoa.trainers.scores.validation import validate_predictor
from aoa.trial_timing import get_finished_trials


class Column(NamedTuple):
    """A table column with the header `title`, whose values are divided by `scale`."""

    title: str
    scale: float
    decimal_count: int


METRIC_COLUMNS = {"validation_iou": Column("Val IoU", 1, 3)} | {
    key: Column(name.abbreviation, 1, name.decimal_count) for key, name in METRIC_NAMES.items()
}
COLUMNS = METRIC_COLUMNS | {
    "parameters": Column("M params", 1e6, 2),
    "flops": Column("GFLOPs", 1e9, 1),
    "fps": Column("FPS", 1, 1),
    "trials": Column("Trials", 1, 0),
    "final_crops": Column("Crops", 1, 0),
}
_MAX_PANELS_PER_ROW = 9


@dataclass(frozen=True)
class Comparison:
    """The result of `compare_runs`.

    Attributes:
        split: The split of every metric but `validation_iou`: "test", or "validation" if there is no test split.
        table: One row per group of seeds, by descending `validation_iou`, with the mean of each of `COLUMNS` and its
            standard deviation as `<column>_std`.
        warnings: Reasons why the metrics may be too high.
    """

    split: str
    table: pandas.DataFrame
    warnings: tuple[str, ...] = ()

    def format_cells(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and the rows as text."""
        rows = [
            [row["run"], str(row["seeds"]), *(_format_cell(row, key) for key in COLUMNS)]
            for row in self.table.to_dict("records")
        ]
        titles = {key: column.title for key, column in COLUMNS.items()}
        return ["Run", "Seeds", *(titles | ({"iou": "Test IoU"} if self.split == "test" else {})).values()], rows


def _format_cell(row: dict, key: str) -> str:
    _, scale, decimal_count = COLUMNS[key]
    values = [row[key], row[f"{key}_std"]] if key in METRIC_COLUMNS else [row[key]]
    return " ± ".join(f"{value / scale:.{decimal_count}f}" for value in values if not pandas.isna(value)) or "-"


def compare_runs(
    runs: Sequence[TrainedRun], output_directory: Path, source: DataSource | Dataset | None = None
) -> Comparison:
    """Rank runs by validation IoU, with their test metrics beside it.

    Args:
        runs: Runs on the same data and split.
        output_directory: Receives table.csv, table.md, convergence.png and predictions.png.
        source: The data's new location if it has moved, or the data set of runs on arrays.

    Raises:
        InputError: If the runs' data differ, or if `output_directory` is a run directory.
    """
    runs = list({run.directory.path.resolve(): run for run in runs}.values())
    if other := next((run for run in runs if run.run_config.fingerprint != runs[0].run_config.fingerprint), None):
        raise InputError(
            f"{runs[0].directory.path} and {other.directory.path} were made on different data or splits "
            f"({runs[0].run_config.data_name}; {other.run_config.data_name}), so their scores cannot be ranked."
        )
    if (output_directory / CONFIG_FILE).exists():
        raise InputError(f"{output_directory} is a run directory, whose figures would be replaced. Use another --out.")
    dataset = runs[0].load_dataset(source)
    groups = _group_seeds(runs)
    studies = {label: [load_study(run.directory.path) for run in group] for label, group in groups.items()}
    records = [
        {
            "run": label,
            "validation_iou": _compute_validation_iou(run, dataset),
            **run.evaluate(dataset),
            **measure_cost(run.predictor.network, len(dataset.bands), run.device),
            "trials": len(get_finished_trials(study.get_trials(deepcopy=False))),
            "final_crops": run.metadata.samples,
        }
        for label, group in groups.items()
        for run, study in zip(group, studies[label], strict=True)
    ]
    grouped = pandas.DataFrame(records).astype(dict.fromkeys(COLUMNS, float)).groupby("run")[list(COLUMNS)]
    table = pandas.concat([grouped.size().rename("seeds"), grouped.mean(), grouped.std().add_suffix("_std")], axis=1)
    table = table.sort_values("validation_iou", ascending=False, kind="stable").reset_index()
    held_out = select_own_scenes(dataset)
    comparison = Comparison(held_out.split, table, held_out.warnings)

    write_atomically(output_directory / "table.csv", format_csv(table))
    write_atomically(output_directory / "table.md", format_markdown(*comparison.format_cells()))
    curves = plot_comparison(
        {label: studies[label] for label in table["run"]},
        {label: [run.metadata.trial for run in group] for label, group in groups.items()},
    )
    write_atomically(output_directory / "convergence.png", render_png(curves))
    predictions = _plot_predictions({label: groups[label][0] for label in table["run"]}, dataset)
    write_atomically(output_directory / "predictions.png", render_png(predictions))
    return comparison


def _compute_validation_iou(run: TrainedRun, dataset: Dataset) -> float | None:
    """Return the IoU on the whole validation split. A run may have stored only that of a part."""
    if run.metadata.final and run.metadata.validation_fraction == 1:
        return run.metadata.validation["iou"]
    return validate_predictor(run.predictor, dataset.val, threshold=run.predictor.threshold).counts.iou


def _group_seeds(runs: list[TrainedRun]) -> dict[str, list[TrainedRun]]:
    """Group the runs that differ only in their seed. A label is the network's name, with a directory if ambiguous."""
    groups: dict[tuple, list[TrainedRun]] = defaultdict(list)
    for run in runs:
        run_config = run.run_config
        budget = (run_config.trials, run_config.timeout, run_config.final_samples)
        key, copy_index = (run_config.model_copy(update={"seed": 0}).compute_digest(), budget), 0
        # A second run with the same seed is not an independent sample.
        while any(other.run_config.seed == run_config.seed for other in groups[key, copy_index]):
            copy_index += 1
        groups[key, copy_index].append(run)
    first_runs = [group[0] for group in groups.values()]
    names = [run.run_config.label for run in first_runs]
    for get_qualifier in (lambda run: run.directory.path.resolve().name, lambda run: str(run.directory.path.resolve())):
        counts = Counter(names)
        names = [
            name if counts[name] == 1 else f"{run.run_config.label} ({get_qualifier(run)})"
            for name, run in zip(names, first_runs, strict=True)
        ]
    return dict(zip(names, groups.values(), strict=True))


def _plot_predictions(runs: dict[str, TrainedRun], dataset: Dataset) -> Figure:
    """Plot validation tiles, so that choosing a run by eye does not use the test split either."""
    tiles = select_example_tiles(list(dataset.val), 3)
    columns = {
        "Image": [to_rgb(image, dataset.mean, dataset.std) for image, _ in tiles],
        "Truth": [render_labels(labels) for _, labels in tiles],
    }
    labeled_columns = [
        *columns.items(),
        *((label, [render_prediction(run.predictor, tile) for tile in tiles]) for label, run in runs.items()),
    ]
    width = min(len(labeled_columns), _MAX_PANELS_PER_ROW)
    section_count = -(-len(labeled_columns) // width)
    figure = Figure(figsize=(max(2.1 * width, 8), 2.2 * section_count * len(tiles) + 0.5), layout="constrained")
    grid = np.reshape(figure.subplots(section_count * len(tiles), width), (section_count, len(tiles), width))
    for axes in grid.flat:
        axes.set_axis_off()
    for index, (label, images) in enumerate(labeled_columns):
        panels = grid[index // width, :, index % width]
        panels[0].set_title(escape_mathtext(label), fontsize=9)
        for axes, image in zip(panels, images, strict=True):
            axes.imshow(image)
    figure.supxlabel(LEGEND, fontsize=9)
    return figure
