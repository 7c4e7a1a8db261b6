"""Compute the runs that are not cached, then print the tables of docs/benchmarks/sampler.md."""

from __future__ import annotations

import argparse

from joblib import Parallel, delayed

from . import cache, report
from .factory import LABELS
from .scenarios import SCENARIOS, run_scenario

# These two pin libraries that conflict with ours, so they are opt-in and need separate environments.
EXTERNAL_SAMPLERS = ("hebo", "smac")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.samplers", description=__doc__)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument(
        "--samplers", nargs="+", choices=LABELS, default=[s for s in LABELS if s not in EXTERNAL_SAMPLERS]
    )
    parser.add_argument(
        "--rerun", action="store_true", help="delete the cached runs of these samplers and scenarios first"
    )
    parser.add_argument("--jobs", type=int, default=-1, help="joblib workers (default: one per core)")
    parser.add_argument("--quiet", action="store_true", help="print no tables")
    parser.add_argument("--plot", action="store_true", help="redraw docs/images/sampler-convergence.png")
    options = parser.parse_args()

    missing_runs = []
    for name in options.scenarios:
        for sampler in options.samplers:
            if options.rerun:
                cache.delete_curves(sampler, name)
            cached = cache.load_curves(sampler, name)
            missing_runs += [
                (sampler, name, task, seed)
                for task, seed in SCENARIOS[name].list_runs(sampler)
                if seed not in cached[task]
            ]
    jobs = (delayed(run_scenario)(SCENARIOS[name], task, sampler, seed) for sampler, name, task, seed in missing_runs)
    for key, curve in zip(missing_runs, Parallel(options.jobs, return_as="generator")(jobs), strict=True):
        cache.append_curve(*key, curve)
    if not options.quiet:
        print(report.format_tables(options.scenarios))
    if options.plot:
        report.plot_convergence()


if __name__ == "__main__":
    main()
