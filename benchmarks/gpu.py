"""Every GPU benchmark: the quantum layer, training steps, frames per second at 500 px, and a whole study.

python -m benchmarks.gpu [--data DIR] [--timeout 300]

Without --data the scenes are synthetic. `--device cpu` only shows that the script works.
"""

import argparse
import json
import platform
import sys

import torch

from aoa.studies.reporting.tables import format_markdown
from aoa.trainers import create_model
from aoa.trainers.data import DataSource, load_dataset
from aoa.trainers.devices import select_device
from aoa.trainers.errors import InputError
from aoa.trainers.scores.cost import measure_cost, measure_median_seconds
from benchmarks import quantum_layer, throughput, whole_study

PAPER_FPS = 158  # the QDCNN paper's, on an RTX 8000


def measure_frame_rates(device: torch.device) -> str:
    rates = {}
    for label, name in {"qdcnn": "qdcnn", "qdcnn with Triton": "qdcnn", "dcnn": "dcnn"}.items():
        with quantum_layer.enable_triton(label != name):
            rates[label] = measure_cost(create_model(name), 3, device, size=500)["fps"]
    rows = [[name, f"{rate:.0f}", f"{rate / PAPER_FPS:.2f}"] for name, rate in rates.items()]
    return format_markdown(["Network", "Frames of 500 px per second", f"Times the paper's {PAPER_FPS}"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--timeout", default="300", help="the timeout of the study, in seconds")
    options = parser.parse_args()
    try:
        device, dataset = select_device(options.device), load_dataset(DataSource(options.data))
    except InputError as error:
        sys.exit(str(error))
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine(), torch.__version__, "\n")

    def time_function(run, min_seconds):
        return measure_median_seconds(run, device, min_seconds)

    quantum_layer.time_layers(device, time_function)
    for use_triton in (False, True):
        print(f"\nTraining steps {'with' if use_triton else 'without'} the Triton kernel:")
        with quantum_layer.enable_triton(use_triton):
            quantum_layer.time_steps(device, time_function, crop_size=64 if device.type == "cpu" else 256)
    print(f"\n{throughput.compare_loop_throughput(dataset, device)}\n{measure_frame_rates(device)}", flush=True)
    flags = ["--study", "qdcnn", "--device", options.device, "--timeout", options.timeout]
    print(json.dumps(whole_study.measure_study([*flags, *(["--data", options.data] if options.data else [])])))


if __name__ == "__main__":
    main()
