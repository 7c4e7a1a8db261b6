"""Wall time of every command, from its start to its exit, on a small and on a large input.

python -m benchmarks.commands RUN

The large input is the run with its data, and its trials repeated to 2,000. The small one is eight tiles of that data.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from PIL import Image

from aoa.studies import TrainedRun, load_study
from aoa.studies.reporting.tables import format_markdown
from aoa.trainers.data import ROAD
from aoa.trainers.data.pairing import find_pairs
from aoa.trainers.scores.tiles import sort_tiles_by_road
from aoa.trial_timing import get_finished_trials

LARGE_TRIAL_COUNT = 2000


def time_python(*arguments: object) -> float:
    start_time = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time


def time_command(*arguments: object) -> float:
    return time_python("-m", "aoa.studies", *arguments)


def create_small_input(trained_run: TrainedRun, temporary_path: Path) -> tuple[Path, Path]:
    data, run = temporary_path / "tiles", temporary_path / "small"
    for index, (image, labels) in enumerate(sort_tiles_by_road(trained_run.load_dataset().val)[:8]):
        for kind, array in (("images", image), ("masks", labels == ROAD)):
            (data / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(data / kind / f"{index}.png")
    seconds = time_command(
        "--study", trained_run.run_config.study, "--data", data, "--trials", 2, "--samples", 8, "--out", run
    )
    print(f"A study of 2 trials of 8 samples takes {seconds:.1f} s.")
    return data, run


def create_large_input(trained_run: TrainedRun, temporary_path: Path) -> tuple[Path, Path]:
    run = Path(shutil.copytree(trained_run.directory.path, temporary_path / "large"))
    study = load_study(run)
    study.add_trials(list(islice(cycle(get_finished_trials(study.trials)), LARGE_TRIAL_COUNT - len(study.trials))))
    return Path(trained_run.run_config.data_name), run


def time_all_commands(data: Path, run: Path) -> dict[str, float]:
    pairs, output_directory = find_pairs(data, None, None).pairs, run.with_name(f"{run.name}-out")
    images = [pair.image for pair in [pair for pair in pairs if pair.split == "test"] or pairs[:1]]
    os.environ["AOA_TUNE_CACHE"] = str(output_directory / "cache")
    commands = {
        "check-data, cold cache": ["check-data", data, "--out", output_directory / "sheet.png"],
        "check-data, warm cache": ["check-data", data, "--out", output_directory / "sheet.png"],
        "report": ["report", run],
        "evaluate": ["evaluate", run],
        "compare": ["compare", run, "--out", output_directory / "comparison"],
        "predict": ["predict", run, *images, "--out", output_directory / "maps"],
        "export": ["export", run],
        "train --samples 200": ["train", run, "--samples", 200],
    }
    return {name: time_command(*arguments) for name, arguments in commands.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    trained_run = TrainedRun(parser.parse_args().run)
    print(f"--help {time_command('--help'):.2f} s, list {time_command('list'):.2f} s, ", end="")
    print(f"import torch {time_python('-c', 'import torch'):.1f} s")
    with tempfile.TemporaryDirectory() as temporary_path:
        inputs = [
            create_input(trained_run, Path(temporary_path)) for create_input in (create_small_input, create_large_input)
        ]
        small, large = (time_all_commands(*paths) for paths in inputs)
    rows = [[name, f"{small[name]:.1f}", f"{large[name]:.1f}"] for name in small]
    print(format_markdown(["Command", "Small, s", "Large, s"], rows))


if __name__ == "__main__":
    main()
