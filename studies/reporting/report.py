"""Writes report.html, which is one offline file, and convergence.png."""

import base64
from importlib.resources import files

import jinja2
import optuna

from aoa.studies.config.run_config import RunConfig
from aoa.studies.reporting import figures, summary
from aoa.studies.reporting.circuit_figure import plot_first_circuit
from aoa.studies.reporting.importance import compute_importances
from aoa.studies.reporting.reproduction import format_reproduction
from aoa.studies.search.history import SearchHistory
from aoa.studies.search.trial_queries import get_outcome, get_score, is_trained
from aoa.studies.storage.run_directory import CONVERGENCE_FILE, REPORT_FILE, RunDirectory
from aoa.trainers.scores.previews import LEGEND
from aoa.trial_timing import get_training_seconds

_MAX_LISTED_TRIALS = 200


def write_report(directory: RunDirectory, run_config: RunConfig, study: optuna.Study) -> None:
    """Write the report of `study`, which has the `run_config`, into its run `directory`."""
    history, metadata = SearchHistory(study), directory.find_model_metadata()
    trials = history.trials
    images = {
        "search": figures.render_png(figures.plot_search(run_config, history, metadata)),
        "parameters": figures.render_png(figures.plot_parameter_scores(run_config, history, metadata)),
    }
    if metadata and metadata.schedule:
        images["schedule"] = figures.render_png(figures.plot_schedule(metadata))
    if metadata and (circuit_figure := plot_first_circuit(directory.get_model_path().read_bytes())):
        images["circuit"] = figures.render_png(circuit_figure)
    if preview := directory.read_preview():
        images["predictions"] = preview
    delivered_trial = metadata.trial if metadata else None
    ranked_trials = sorted(
        trials, key=lambda trial: (trial.number != delivered_trial, not is_trained(trial), -get_score(trial))
    )
    used_names = {name for trial in trials for name in trial.params}
    command, config = format_reproduction(run_config, directory.path.resolve())
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "format_value": summary.format_value,
        "outcome": get_outcome,
        "seconds": get_training_seconds,
    }
    page = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        run_config=run_config,
        history=history,
        summary_lines=summary.describe_study(run_config, history, metadata),
        warnings=summary.get_warnings(run_config, history, metadata),
        images={name: f"data:image/png;base64,{base64.b64encode(data).decode()}" for name, data in images.items()},
        parameters={name: each for name, each in run_config.space.parameters.items() if name in used_names},
        delivered_values=next((trial.params for trial in trials if trial.number == delivered_trial), {}),
        starting_values=run_config.space.initial_trials[-1],
        importances=compute_importances(run_config.space, trials),
        legend=LEGEND,
        trials=ranked_trials[:_MAX_LISTED_TRIALS],
        unlisted_count=max(0, len(trials) - _MAX_LISTED_TRIALS),
        command=command,
        config=config,
    )
    directory.write_result(CONVERGENCE_FILE, images["search"])
    directory.write_result(REPORT_FILE, page)
