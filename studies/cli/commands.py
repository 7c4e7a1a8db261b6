"""The `aoa-tune` command. Subcommands import their dependencies lazily, so that `--help` is fast."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from aoa.studies.cli.data_options import DataOptions, add_data_options, resolve_data_source
from aoa.studies.errors import StudyError
from aoa.studies.process import speed_up_process
from aoa.trainers.errors import InputError

if TYPE_CHECKING:
    from aoa.studies.trained_run import TrainedRun

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

RunArgument = Annotated[Path, Argument(metavar="RUN", help="A run directory.")]
ModelArgument = Annotated[Path, Argument(metavar="RUN", help="A run directory, or its best.safetensors.")]
DataOption = Annotated[
    str | None, Option(metavar="DIR", help='Images and masks, or "massachusetts" to download that set.')
]
DeviceOption = Annotated[str | None, Option(metavar="D", help="auto, cpu, cuda, cuda:1 or mps.")]
ModelOption = Annotated[str | None, Option(metavar="MODULE:FUNCTION", help="The function that creates a custom model.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]


def _create_number_option(help_text: str) -> Any:
    return Option(metavar="N", help=help_text)


@app.callback(invoke_without_command=True)
@add_data_options()
def tune_network(
    context: typer.Context,
    study: Annotated[str | None, Option(metavar="NAME", help="The network to tune: see `aoa-tune list`.")] = None,
    data: DataOption = None,
    out: Annotated[str | None, Option(metavar="DIR", help="The run directory. By default runs/NAME.")] = None,
    trials: Annotated[int | None, _create_number_option("Total trial count, including resumed trials.")] = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="Time budget, including final training.")] = None,
    samples: Annotated[int | None, _create_number_option("Training samples (crops) per trial.")] = None,
    final_samples: Annotated[
        int | None, _create_number_option("Samples for continuing trials, final training included; 0 for none.")
    ] = None,
    sampler: Annotated[str | None, Option(metavar="NAME", help="aoa, aoa-published, tpe, gp, cmaes or random.")] = None,
    seed: Annotated[int | None, _create_number_option("Seed of the sampler and of training. By default 0.")] = None,
    device: DeviceOption = None,
    workers: Annotated[
        int | None, _create_number_option("Number of concurrent trials. By default one per GPU.")
    ] = None,
    quantum: Annotated[bool | None, Option("--quantum", help="Add a quanvolution as the input stem.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of options and search space.")] = None,
    storage: Annotated[str | None, Option(metavar="URL", help="A PostgreSQL database that hosts share.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run the trials on this Dask cluster.")] = None,
    *,
    data_options: DataOptions,
    model: ModelOption = None,
    pretrained: Annotated[str | None, Option(metavar="FILE", help='Encoder weights as safetensors, or "none".')] = None,
    init_from: Annotated[
        str | None, Option(metavar="RUN", help="Fine-tune the model of this run, or this best.safetensors.")
    ] = None,
    compact: Annotated[bool | None, Option("--compact/--full-size", help="Network size. Compact on a CPU.")] = None,
    crop: Annotated[int | None, _create_number_option("Side length of the training crops, in pixels.")] = None,
    prune: Annotated[bool | None, Option("--prune/--no-prune", help="Prune unpromising trials. On by default.")] = None,
    adapt: Annotated[
        bool | None, Option("--adapt/--no-adapt", help="Also move hyperparameters during the final training.")
    ] = None,
    checkpoint_seconds: Annotated[
        float | None, _create_number_option("Minimum seconds between checkpoints. By default 10.")
    ] = None,
) -> None:
    """Tune a road-segmentation network with the Archimedes Optimization Algorithm.

    Try `aoa-tune --study qdcnn`, which generates synthetic scenes, and then add --data DIR.
    """
    options = {name: value for name, value in context.params.items() if value is not None}
    if context.invoked_subcommand:
        if options:
            flag = "--" + next(iter(options)).replace("_", "-")
            raise InputError(f"Option {flag} must follow the subcommand `{context.invoked_subcommand}`.")
    elif not options:
        print(context.get_help())
    else:
        start_time = time.time()  # before the imports, which count toward --timeout
        from aoa.studies.runner import run_study

        run_study(started=start_time, **options)


@app.command("list")
def list_studies(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Show only this network.")] = None,
) -> None:
    """Show the networks and their search spaces."""
    from aoa.studies.cli.formatting import describe_spaces

    print(describe_spaces(name))


@contextmanager
def _open_progress_bar() -> Iterator[Any]:
    from aoa.studies.reporting.console import create_console, open_progress_bar

    with open_progress_bar(create_console(stderr=True)) as progress:
        yield progress


@contextmanager
def _open_trained_run(run: Path, device: str | None, model: str | None) -> Iterator["TrainedRun"]:
    from aoa.studies.storage.run_directory import find_model_path

    find_model_path(run)  # reports an invalid path before torch is imported
    from aoa.studies.trained_run import TrainedRun

    with _open_progress_bar() as progress:
        yield TrainedRun(run, device=device or "auto", model=model, progress=progress)


@app.command()
@add_data_options()
def check_data(
    directory: Annotated[str | None, Argument(metavar="DIR", help="Images and masks.")] = None,
    as_json: JsonOption = False,
    out: Annotated[Path, Option(metavar="FILE", help="The contact sheet.")] = Path("contact-sheet.png"),
    *,
    data_options: DataOptions,
) -> None:
    """Show how a data directory is interpreted, and draw a contact sheet."""
    from aoa.studies.cli.formatting import describe_data
    from aoa.trainers.data import describe_dataset, draw_contact_sheet, load_dataset
    from aoa.trainers.data.loading import check_output_path
    from aoa.trainers.data.summary import format_data_warnings

    source = resolve_data_source(directory, data_options)
    if source is None:
        raise InputError("Pass the directory to check, or --images and --masks.")
    if out.suffix.lower() != ".png":
        raise InputError(f"--out must be a .png file, got {out}.")
    with _open_progress_bar() as progress:
        dataset = load_dataset(source, progress=progress)
    check_output_path(out, source)
    draw_contact_sheet(dataset, out)
    summary = describe_dataset(dataset) | {"contact_sheet": str(out)}
    print(json.dumps(summary, indent=2) if as_json else describe_data(summary, format_data_warnings(dataset)))


@app.command("report")
def write_run_report(run: RunArgument) -> None:
    """Write a run's report.html, even while the study is running."""
    from aoa.studies.reporting.report import write_report
    from aoa.studies.storage.run_directory import REPORT_FILE, RunDirectory, load_study

    directory = RunDirectory(run)
    write_report(directory, directory.read_config(), load_study(run))
    print(run / REPORT_FILE)


@app.command("compare")
def compare_trained_runs(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run directories made on the same data.")],
    out: Annotated[Path, Option(metavar="DIR", help="For the tables and figures.")] = Path("comparison"),
    data: Annotated[str | None, Option(metavar="DIR", help="The runs' data, if it has moved.")] = None,
    device: DeviceOption = None,
    model: ModelOption = None,
) -> None:
    """Rank runs by validation IoU, with test metrics beside it and seeds grouped."""
    from aoa.studies.comparison import compare_runs
    from aoa.studies.reporting.console import create_console, print_table
    from aoa.studies.trained_run import TrainedRun

    with _open_progress_bar() as progress:
        trained = [TrainedRun(run, device=device or "auto", model=model, progress=progress) for run in runs]
        comparison = compare_runs(trained, out, resolve_data_source(data, {}))
    console = create_console()
    console.print(
        f"Ranked by validation IoU on {trained[0].run_config.data_name}. The other metrics are on the "
        f"{comparison.split} split; costs are for 256 x 256 px."
    )
    print_table(console, *comparison.format_cells())
    for warning in comparison.warnings:
        console.print(f"Warning: {warning}")
    console.print(f"Wrote table.csv, table.md, convergence.png and predictions.png in {out}")


@app.command("train")
@add_data_options(omitted_names=["bands"])
def train_model(
    run: RunArgument,
    samples: Annotated[
        int | None, Option(metavar="N", min=1, help="Additional samples. By default 4 times the count so far.")
    ] = None,
    data: Annotated[str | None, Option(metavar="DIR", help="The run's data, if it has moved.")] = None,
    *,
    data_options: DataOptions,
    device: DeviceOption = None,
    model: ModelOption = None,
) -> None:
    """Continue training the best model. The same command resumes."""
    from aoa.studies.reporting.summary import describe_model

    with _open_trained_run(run, device, model) as trained:
        source = resolve_data_source(data, data_options)
        improved = trained.train(samples, source)
    print(
        ("" if improved else "More training did not score better, so the model is kept.\n")
        + describe_model(trained.metadata)
    )


@app.command("evaluate")
@add_data_options()
def evaluate_model(
    run: RunArgument,
    data: Annotated[str | None, Option(metavar="DIR", help="Other data. By default the run's test split.")] = None,
    as_json: JsonOption = False,
    *,
    data_options: DataOptions,
    device: DeviceOption = None,
    model: ModelOption = None,
) -> None:
    """Evaluate the model on data not used to train or select it."""
    from aoa.studies.cli.formatting import describe_scores

    with _open_trained_run(run, device, model) as trained:
        source = resolve_data_source(data, data_options)
        scores = trained.evaluate(source) | {"synthetic": trained.run_config.synthetic and source is None}
    print(json.dumps(scores, indent=2) if as_json else describe_scores(scores))


@app.command("predict")
def predict_images(
    run: ModelArgument,
    inputs: Annotated[list[Path], Argument(metavar="IMAGE...", help="Images or directories.")],
    out: Annotated[Path, Option(metavar="DIR", help="For <stem>.tif and a preview of each image.")],
    probabilities: Annotated[bool, Option("--probabilities", help="Write probabilities instead of a mask.")] = False,
    vector: Annotated[bool, Option("--vector", help="Also write the road graph, as <stem>.gpkg.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Also replace edited maps and other files.")] = False,
    device: DeviceOption = None,
    model: ModelOption = None,
) -> None:
    """Map the roads in images of any size."""
    with _open_trained_run(run, device, model) as trained:
        written_paths = trained.predict(inputs, out, probabilities=probabilities, vector=vector, overwrite=overwrite)
    print(*written_paths, sep="\n")


@app.command("export")
def export_model(
    run: ModelArgument,
    file_format: Annotated[
        Literal["onnx", "qasm"], Option("--format", help="The model, or one OpenQASM 3 file per circuit.")
    ] = "onnx",
    out: Annotated[
        Path | None, Option(metavar="PATH", help="By default RUN/best.onnx, or the directory RUN/circuits for qasm.")
    ] = None,
    model: ModelOption = None,
) -> None:
    """Write the model as ONNX, or its quantum circuits as OpenQASM."""
    with _open_trained_run(run, "cpu", model) as trained:
        written_paths = trained.export_qasm(out) if file_format == "qasm" else [trained.export(out)]
    print(*written_paths, sep="\n")


def main(arguments: list[str] | None = None) -> int:
    """Run the command line.

    Args:
        arguments: The command-line arguments. By default `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 for a study or I/O failure, 2 for invalid input, 130 after Ctrl-C.
    """
    speed_up_process()
    try:
        return app(arguments, prog_name="aoa-tune", standalone_mode=False) or 0
    except typer.TyperException as error:
        status, message = 2, error.format_message()
    except InputError as error:
        status, message = 2, str(error)
    except (StudyError, OSError) as error:
        status, message = 1, str(error)
    print(f"aoa-tune: {message}", file=sys.stderr)
    return status
