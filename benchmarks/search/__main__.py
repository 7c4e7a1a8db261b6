"""Does a study beat fixed configurations and a peer at equal time? Two runs at once, each pinned to one core.

python -m benchmarks.search DATA_ROOT [--timeout 240] [--seeds 0 1] [--results FILE] [--runs DIR]

DATA_ROOT holds massachusetts/, deepglobe/ and dubai/. Rows are kept in the results file, and only missing ones are run.
A whole benchmark takes about 100 minutes on two idle cores. Linux only.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pandas

from aoa.studies.reporting.tables import format_markdown
from aoa.trainers.data import DataSource, load_dataset
from benchmarks.results_file import add_result, has_result, read_results
from benchmarks.search.arms import ROAD_VALUES

NETWORKS = {"massachusetts": ("dcnn", "qdcnn"), "deepglobe": ("dcnn", "unet"), "dubai": ("dcnn", "unet")}
SOURCE_DATA = "massachusetts"  # its `dcnn` study is what the arm `finetune` starts from


class Run(NamedTuple):
    data: str
    network: str
    arm: str
    seed: int
    timeout: float


def list_slots(seeds: list[int], timeout: float) -> list[tuple[list[Run], list[Run]]]:
    """Return the runs of the two cores for each time slot."""
    slots = []
    for seed in seeds:
        tasks = [
            Run(data, networks[index], "study", seed, timeout)
            for index in (0, 1)
            for data, networks in NETWORKS.items()
        ]
        slots += [([task], [task._replace(arm="baseline")]) for task in tasks]
    unpaired = [task._replace(arm="start") for (task,), _ in slots]
    unpaired += [Run(data, "auto", "study", seed, timeout) for seed in seeds for data in NETWORKS]
    unpaired.sort(key=lambda run: run.seed)
    for seed in seeds:
        first, second = (Run(data, "dcnn", "finetune", seed, timeout / 2) for data in NETWORKS if data != SOURCE_DATA)
        slots.append(([first], [second]))
    for data in NETWORKS:
        studies = [Run(data, "custom", arm, seeds[0], timeout / 2) for arm in ("study", "adapt")]
        slots.append((studies, [Run(data, "custom", "peer", seeds[0], timeout)]))
    return slots + [
        (unpaired[index : index + 1], unpaired[index + 1 : index + 2]) for index in range(0, len(unpaired), 2)
    ]


def run_missing(options: argparse.Namespace, runs_directory: Path) -> None:
    source_lock, cores = threading.Lock(), sorted(os.sched_getaffinity(0))[:2]
    for data in NETWORKS:  # every arm finds the scenes decoded
        load_dataset(DataSource(str(options.data_root / data), road_values=ROAD_VALUES.get(data)))

    def get_directory(run: Run) -> Path:
        return runs_directory / "-".join(map(str, run))

    def execute_run(run: Run, core: int) -> str:
        directory = get_directory(run)
        shutil.rmtree(directory, ignore_errors=True)
        arguments = [run.arm, options.data_root / run.data, run.network, run.seed, run.timeout, directory]
        if run.arm == "finetune":
            source = run._replace(data=SOURCE_DATA, arm="study", timeout=2 * run.timeout)
            with source_lock:
                if not get_directory(source).exists():  # its row is stored, but its directory was not kept
                    execute_run(source, core)
            arguments.append(get_directory(source))
        command = ["taskset", "-c", str(core), sys.executable, "-m", "benchmarks.search.arms", *map(str, arguments)]
        return subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True)

    def run_on_core(runs: list[Run], core: int) -> None:
        for run in runs:
            if has_result(options.results, run._asdict()):
                continue
            output = execute_run(run, core)
            print(f"{run}\n{output}", file=sys.stderr, flush=True)
            add_result(options.results, run._asdict(), json.loads(output.splitlines()[-1]))

    with ThreadPoolExecutor(len(cores)) as executor:
        for slot in list_slots(options.seeds, options.timeout):
            list(executor.map(run_on_core, slot, (cores[0], cores[-1])))


def format_tables(results: pandas.DataFrame, score: str) -> str:
    """Return the means over seeds of the column `score`."""
    means = results.pivot_table(score, ["data", "network"], "arm")
    networks = means.index.get_level_values("network")
    tasks = means.loc[~networks.isin(["auto", "custom"])].reindex(columns=["baseline", "start", "study"])
    tasks.loc[("mean", ""), :] = tasks.mean(skipna=False)
    tables = [
        tasks.assign(**{"study - baseline": tasks.study - tasks.baseline, "study - start": tasks.study - tasks.start})
    ]
    if "auto" in networks:
        auto = pandas.DataFrame(
            {"dcnn baseline": means.xs("dcnn", level=1).baseline, "auto": means.xs("auto", level=1).study}
        )
        auto.loc["mean"] = auto.mean(skipna=False)
        tables.append(auto.assign(difference=auto.auto - auto["dcnn baseline"]))
    if "finetune" in means:
        fine_tuned = means.xs("dcnn", level=1).reindex(columns=["study", "finetune"]).drop(SOURCE_DATA, errors="ignore")
        fine_tuned.loc["mean"] = fine_tuned.mean(skipna=False)
        fine_tuned["difference"] = fine_tuned.finetune - fine_tuned.study
        tables.append(fine_tuned.rename(columns={"study": "from scratch", "finetune": "fine-tuned, half the time"}))
    if "custom" in networks:
        custom = means.xs("custom", level=1).reindex(columns=["peer", "study", "adapt"])
        custom.loc["mean"] = custom.mean(skipna=False)
        tables.append(custom.rename(columns={"study": "study, half the time", "adapt": "the same with --adapt"}))
    formatted = [table.map("{:.3f}".format).reset_index() for table in tables]
    return "\n".join(format_markdown(list(table.columns), table.to_numpy().tolist()) for table in formatted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_root", type=Path, nargs="?", help="without it, the stored results are printed")
    parser.add_argument("--timeout", type=float, default=240)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results.csv"))
    parser.add_argument("--runs", type=Path, help="keep the run directories here")
    parser.add_argument("--split", choices=["validation", "test"], default="test", help="develop on validation")
    options = parser.parse_args()
    if options.data_root:
        options.data_root = options.data_root.resolve()
        with tempfile.TemporaryDirectory() as temporary_directory:
            run_missing(options, options.runs or Path(temporary_directory))
    results = pandas.DataFrame(read_results(options.results))
    has_half_time = ((results.network == "custom") & (results.arm != "peer")) | (results.arm == "finetune")
    timeouts = results.timeout.mask(has_half_time, 2 * results.timeout)
    print(format_tables(results[timeouts == options.timeout], f"{options.split}_iou"))


if __name__ == "__main__":
    main()
