"""Time a training step and a prediction of every network, at the initial values of its search space.

python -m benchmarks.networks.speed [NAME...] [--full] [--quantum] [--device D] [--crop PX] [--batch N] [--profile]

On a CPU this uses one thread and counts CPU time. FLOPs are those of a prediction; a step is taken as three times that.
"""

import argparse
import time

import torch
from torch.nn import functional

from aoa.search_spaces import SPACES, get_space
from aoa.trainers.devices import autocast, select_device
from aoa.trainers.hyperparameters import split_parameters
from aoa.trainers.models import create_model
from aoa.trainers.scores.cost import count_flops, measure_median_seconds, use_evaluation_mode

COLUMNS = "Network", "Crop", "Parameters", "kFLOP/px", "Train kpx/s", "GFLOP/s", "Predict kpx/s", "GFLOP/s"


def measure_network(name: str, options: argparse.Namespace) -> list[str]:
    device = select_device(options.device)
    space = get_space(name, quantum=options.quantum, compact=not options.full)
    _, settings = split_parameters({**space.fixed, **space.start})
    network = create_model(name, 3, pretrained=False, **settings)
    network.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-4, fused=True)
    crop_size = options.crop or space.crop
    images = torch.randn(options.batch, crop_size, crop_size, 3, device=device).permute(0, 3, 1, 2)
    road = (images[:, :1] > 1.5).float()

    def run_step() -> None:
        with autocast(device):
            logits, auxiliary_loss = network.training_outputs(images, road, torch.ones_like(road))
        optimizer.zero_grad()
        (functional.binary_cross_entropy_with_logits(logits.float(), road) + auxiliary_loss).backward()
        optimizer.step()

    clock = time.process_time if device.type == "cpu" else time.perf_counter
    run_step()  # allocates the optimizer state
    training_seconds = measure_median_seconds(run_step, device, options.seconds, clock)
    with use_evaluation_mode(network), autocast(device):
        prediction_seconds = measure_median_seconds(lambda: network(images), device, options.seconds / 3, clock)
    if options.profile:
        with torch.profiler.profile() as profile:
            run_step()
        sort_key = "self_cpu_time_total" if device.type == "cpu" else "self_device_time_total"
        for event in sorted(profile.key_averages(), key=lambda event: -getattr(event, sort_key))[:10]:
            print(f"    {event.key}: {getattr(event, sort_key) / 1e3:.0f} ms in {event.count} calls")

    flops, pixel_count = count_flops(network, images[:1]) * options.batch, road.numel()
    values = (
        sum(weights.numel() for weights in network.parameters()),
        flops / pixel_count / 1e3,
        pixel_count / training_seconds / 1e3,
        3 * flops / training_seconds / 1e9,
        pixel_count / prediction_seconds / 1e3,
        flops / prediction_seconds / 1e9,
    )
    return [f"`{name}`", str(crop_size), *(f"{value:,.0f}" for value in values)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(SPACES))
    parser.add_argument("--full", action="store_true", help="use the full-size networks")
    parser.add_argument("--quantum", action="store_true")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--crop", type=int, help="override the crop size of the search space")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to repeat each network's step")
    parser.add_argument("--profile", action="store_true", help="list the slowest operations of a step")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("|", " | ".join(COLUMNS), "|\n|---|" + "---:|" * (len(COLUMNS) - 1))
    for name in options.names:
        print("|", " | ".join(measure_network(name, options)), "|", flush=True)


if __name__ == "__main__":
    main()
