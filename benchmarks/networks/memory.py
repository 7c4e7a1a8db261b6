"""Peak memory of full-size networks, each measured in a separate process.

python -m benchmarks.networks.memory [NAME...] [--predict SIDE...] [--device D]

Without --predict: one Adam step in float32 on two 512-px crops. On a CPU the figure is the whole process's.
"""

import argparse
import resource
import sys
from multiprocessing import get_context

import torch

from aoa.trainers.devices import select_device
from aoa.trainers.models import create_model


def measure_peak_gigabytes(name: str, side: int | None, device: torch.device) -> float:
    network = create_model(name, pretrained=False).to(device, memory_format=torch.channels_last)
    shape = (1, side, side, 3) if side else (2, 512, 512, 3)
    images = torch.randn(shape, device=device).permute(0, 3, 1, 2)
    if side:
        with torch.no_grad():
            network.eval()(images)
    else:
        optimizer = torch.optim.Adam(network.parameters(), fused=True)
        for weights in network.parameters():
            weights.grad = torch.zeros_like(weights)
        optimizer.step()  # allocates the optimizer state, which every later step's peak includes
        network(images).mean().backward()
        optimizer.step()
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["pccau", "msau"])
    parser.add_argument("--predict", nargs="+", type=int, default=[None], metavar="SIDE")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in options.names:
            for side in options.predict:
                peak = pool.apply(measure_peak_gigabytes, (name, side, select_device(options.device)))
                print(f"{name}, {f'predicting {side} px' if side else 'training'}: {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
