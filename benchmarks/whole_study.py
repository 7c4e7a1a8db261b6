"""One `aoa-tune --study` command, from its start to its exit: the scores, and the time outside training.

python -m benchmarks.whole_study --study qdcnn [any flag of aoa-tune]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from aoa.studies import load_study
from aoa.studies.search.history import SearchHistory
from aoa.trial_timing import get_training_seconds


def measure_study(flags: list[str]) -> dict:
    """Run `aoa-tune` with `flags`, and return its figures."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        if "--out" not in flags:
            flags = [*flags, "--out", temporary_directory]
        output_directory, start_time = Path(flags[flags.index("--out") + 1]), time.time()
        subprocess.run([sys.executable, "-m", "aoa.studies", *flags], check=True, stdout=sys.stderr)
        wall_seconds, history = time.time() - start_time, SearchHistory(load_study(output_directory))
        model = json.loads((output_directory / "best.json").read_text())["model"]
    training_seconds = sum(
        max([get_training_seconds(trial), *(each.seconds for each in history.get_measurements(trial.number))])
        for trial in history.trials
    )
    return {
        "seconds": round(wall_seconds, 1),
        "validation_iou": round(model["validation"]["iou"], 4),
        "test_iou": round(model["test"]["iou"], 4) if model["test"] else None,
        "trial_count": len(history.trials),
        "delivered_trial": model["trial"],
        "sample_count": model["samples"],
        "fraction_outside_training": round(1 - training_seconds / wall_seconds, 3),
    }


if __name__ == "__main__":
    print(json.dumps(measure_study(sys.argv[1:])))
