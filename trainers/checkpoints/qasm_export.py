"""Exports the circuits of a trained network as OpenQASM 3, one file for each."""

import re
from pathlib import Path

from torch import nn

from aoa.trainers.atomic_write import write_atomically
from aoa.trainers.errors import InputError
from aoa.trainers.layers.quanvolution import Quanvolution

_FILE_NAME = re.compile(r"layer-\d+-circuit-\d+\.qasm")


def export_qasm(network: nn.Module, output_directory: Path) -> list[Path]:
    """Write each circuit of `network` into `output_directory`, replacing an earlier export, and return the paths.

    Raises:
        InputError: If `network` has no quantum layer, or `output_directory` is a file.
    """
    layers = [module for module in network.modules() if isinstance(module, Quanvolution)]
    if not layers:
        raise InputError("This model has no circuits. --format qasm needs qdcnn, qcnn or a study with --quantum.")
    if output_directory.is_file():
        raise InputError(f"--format qasm writes into a directory, but {output_directory} is a file.")
    programs = {
        output_directory / f"layer-{layer_index}-circuit-{circuit_index:02}.qasm": program
        for layer_index, layer in enumerate(layers)
        for circuit_index, program in enumerate(layer.to_qasm())
    }
    for path, program in programs.items():
        write_atomically(path, program)
    # The remaining circuits of a larger model would appear to belong to this one.
    for path in set(output_directory.iterdir()) - programs.keys():
        if _FILE_NAME.fullmatch(path.name):
            path.unlink()
    return list(programs)
