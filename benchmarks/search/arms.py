"""One run of one arm: `python -m benchmarks.search.arms ARM DATA NETWORK SEED TIMEOUT OUT [SOURCE_RUN]`."""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

START_TIME = time.time()  # before the imports, as in the command

from aoa.studies.process import speed_up_process  # noqa: E402

ROAD_VALUES = {"dubai": (7258596,)}  # RGB 110, 193, 228
CUSTOM_MODEL = f"{Path(__file__).parents[2] / 'examples' / 'own_network.py'}:build"
POOR_DEFAULTS = {"learning_rate": {"start": 1e-4}, "width": [8, 16], "layers": {"low": 2, "high": 5}}
# The recommended configurations of release 0.1.0. Every other parameter keeps the paper's value.
_BASELINE = {"optimizer": "muon", "learning_rate": 0.008, "batch_size": 8, "weight_decay": 0.003, "dice_weight": 0.5}
BASELINES = {
    "dcnn": _BASELINE | {"shared_turns": True},
    "qdcnn": _BASELINE,
    "unet": _BASELINE | {"shared_turns": True, "learning_rate": 0.005, "batch_size": 4, "width": 16, "levels": 3},
}


def get_starting_configuration(options: dict) -> dict:
    """Return the values with which a study with `options` would start."""
    from aoa.studies.config.options import resolve_options
    from aoa.studies.config.study_space import create_study_space
    from aoa.trainers.data import load_dataset

    study_options = resolve_options(options)
    space = create_study_space(study_options, {}, load_dataset(study_options.source), compact=True, warn=print)
    return space.initial_trials[-1]


def remove_recommended_values() -> None:
    from aoa.studies.config import study_space

    get_space = study_space.get_custom_space
    study_space.get_custom_space = lambda **options: replace(get_space(**options), recommended={}, portfolio=())


def run_arm(
    arm: str, data: Path, network: str, seed: int, timeout: float, output_directory: Path, source: str | None = None
) -> dict:
    """Return the scores of the model that `arm` delivers, and the seconds that it took. It may fine-tune `source`."""
    from aoa.studies import run_study

    options = {"data": str(data), "road_values": ROAD_VALUES.get(data.name), "seed": seed, "timeout": timeout}
    options |= {"device": "cpu", "out": str(output_directory), "init_from": source}
    if network == "custom":
        remove_recommended_values()
        options |= {"model": CUSTOM_MODEL, "space": POOR_DEFAULTS}
    else:
        options |= {"study": network}
    if arm == "peer":
        from benchmarks.search.peer import run_peer

        return run_peer(options, START_TIME)
    if arm == "baseline":
        options |= {"space": BASELINES[network], "trials": 1, "samples": 64, "final_samples": 10**8}
    elif arm == "start":
        options |= {"space": get_starting_configuration(options), "trials": 1, "final_samples": 10**8}
    result = run_study(**options, adapt=arm == "adapt" or None, started=START_TIME)
    seconds = time.time() - START_TIME
    model = json.loads((output_directory / "best.json").read_text())["model"]
    return {
        "validation_iou": result.validation["iou"],
        "test_iou": result.test["iou"] if result.test else score_test_split(output_directory, options.get("model")),
        "seconds": seconds,
        "trial_count": len(result.study.trials),
        "delivered": f"{model['network']} trial {model['trial']}",
        "sample_count": model["samples"],
    }


def score_test_split(output_directory: Path, model: str | None) -> float:
    """Score a run that had no time for its test split."""
    from aoa.studies import TrainedRun

    return TrainedRun(output_directory, device="cpu", model=model).evaluate()["iou"]


if __name__ == "__main__":
    speed_up_process()
    arm, data, network, seed, timeout, output_directory, *source = sys.argv[1:]
    print(json.dumps(run_arm(arm, Path(data), network, int(seed), float(timeout), Path(output_directory), *source)))
