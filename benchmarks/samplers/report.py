"""Markdown tables and a figure, from the cached runs."""

from __future__ import annotations

from functools import cache as memoize
from pathlib import Path

import numpy as np

from . import cache
from .factory import LABELS
from .scenarios import HINT_SAMPLERS, SCENARIOS
from .speedup import bootstrap_interval, compute_speedup, compute_task_speedup
from .tasks import HELD_OUT_REAL, HELD_OUT_TABLES

FIGURE_PATH = Path(__file__).parents[2] / "docs" / "images" / "sampler-convergence.png"
# These are compared with the plain guided variant, which is compared with every other sampler.
EXTENSIONS = (*HINT_SAMPLERS, "cost-aware")


@memoize
def _load_curves(sampler: str, scenario: str) -> dict[str, np.ndarray]:
    return {task: np.array(list(seeds.values())) for task, seeds in cache.load_curves(sampler, scenario).items()}


def _format_comparison(scenario: str, sampler: str, baseline: str) -> str | None:
    curves = [_load_curves(name, scenario) for name in (sampler, baseline)]
    if not (tasks := [task for task in SCENARIOS[scenario].tasks if task in curves[0] and task in curves[1]]):
        return None
    pairs = [(curves[0][task], curves[1][task]) for task in tasks]
    signs = np.sign([np.median(first[:, -1]) - np.median(second[:, -1]) for first, second in pairs])
    cells = [
        SCENARIOS[scenario].title,
        f"{LABELS[sampler]} against {LABELS[baseline]}",
        f"{len(tasks)} x {len(pairs[-1][0])} and {len(pairs[-1][1])}",
        "{:.2f} ({:.2f} to {:.2f})".format(compute_speedup(pairs), *bootstrap_interval(pairs)),
        " / ".join(str(np.count_nonzero(signs == sign)) for sign in (-1, 0, 1)),
        " ".join(f"{compute_task_speedup(*pair):.1f}" for pair in pairs),
    ]
    return f"| {' | '.join(cells)} |"


def format_tables(scenarios: list[str]) -> str:
    rows = ["| Condition | Samplers | Tasks x seeds | Speedup | Better / tied / worse | By task |", "|---" * 6 + "|"]
    for name in scenarios:
        for other in (sampler for sampler in SCENARIOS[name].samplers if sampler != "guided"):
            pair = (other, "guided") if other in EXTENSIONS else ("guided", other)
            rows.append(_format_comparison(name, *pair))
        if "published" in SCENARIOS[name].samplers:
            rows.append(_format_comparison(name, "published", "tpe"))
    return "\n".join(filter(None, rows))


def plot_convergence() -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 10), layout="constrained")
    panels = [("real", task) for task in HELD_OUT_REAL] + [("main", task) for task in HELD_OUT_TABLES]
    for number, (scenario, task) in enumerate(panels, start=1):
        axes = figure.add_subplot(4, 4, number)
        for index, sampler in enumerate(("guided", "tpe", "gp")):
            low, median, high = np.quantile(_load_curves(sampler, scenario)[task][:, 9:], [0.25, 0.5, 0.75], axis=0)
            trials = np.arange(len(median)) + 10
            style = {"color": f"C{index}", "zorder": 9 - index}
            axes.plot(trials, median, label=LABELS[sampler], linewidth=2.2 if index == 0 else 1.2, **style)
            if index < 2:
                axes.fill_between(trials, low, high, alpha=0.15, linewidth=0, **style)
        axes.set_title(task, fontsize=10)
        axes.set_yscale("log" if task.startswith("hpolib") else "linear")
        axes.tick_params(which="both", labelsize=8)
    figure.supxlabel("Trials")
    figure.supylabel("Least loss so far (median over seeds; quartiles for the guided variant and TPE)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(FIGURE_PATH, dpi=90)
