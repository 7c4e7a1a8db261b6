"""Converts a model's weights to other input bands, and loads them at any `downscale`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from aoa.trainers.checkpoints.band_mapping import BandMapping
from aoa.trainers.checkpoints.loading import build_network, load_predictor
from aoa.trainers.checkpoints.metadata import read_metadata
from aoa.trainers.errors import InputError
from aoa.trainers.layers.quantum_stem import QuantumStem
from aoa.trainers.models.custom import ModelFactory
from aoa.trainers.models.downscaling import DownscaledNetwork
from aoa.trainers.models.network import Network
from aoa.trainers.models.quantum_wrapper import QuantumWrapper

Indices = Sequence[int | None]  # for each target entry, the source entry that it copies


@dataclass(frozen=True)
class TransferredWeights:
    """The result of `transfer_weights`.

    Attributes:
        tensors: The state dict of the network without its `downscale` wrapper.
        changed_circuit_count: The circuits of the quantum stem that are new or read other bands than in the source.
    """

    tensors: dict[str, Tensor]
    changed_circuit_count: int = 0


def load_transferred_weights(network: Network, tensors: Mapping[str, Tensor]) -> None:
    """Load the `tensors` of `transfer_weights` into `network`, which may have any `downscale`."""
    _unwrap_downscaling(network).load_state_dict(tensors)


def transfer_weights(
    model: bytes, mapping: BandMapping, model_factory: ModelFactory | None = None
) -> TransferredWeights:
    """Return the weights of `model` for the target bands of `mapping`.

    Each convolution that reads the bands is composed with the mapping's matrix. That preserves the network's function
    for reordered and added bands, and the symmetry of rotation sharing, which does not act on the band axis.

    Args:
        model: The content of a model file.
        mapping: The correspondence of the bands.
        model_factory: Required for a custom model.

    Raises:
        InputError: If the weights do not fit the network, or a tensor cannot be converted.
    """
    metadata = read_metadata(model)

    def build(band_count: int) -> Network:
        changed_metadata = metadata.model_copy(update={"bands": tuple(range(1, band_count + 1))})
        return _unwrap_downscaling(build_network(changed_metadata, model_factory, skip_pretrained=True))

    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        source = _unwrap_downscaling(load_predictor(model, torch.device("cpu"), model_factory).network)
        tensors = source.state_dict()
        if mapping.is_identity:
            return TransferredWeights(tensors)
        target_count = len(mapping.source_indices)
        target = build(target_count)
        # The tensors that read the bands are those whose shapes depend on the band count.
        probe = (build(target_count + 1) if target_count == mapping.source_count else target).state_dict()
    initial = target.state_dict()
    if not tensors.keys() == initial.keys() == probe.keys():
        raise InputError(f"The layers of {metadata.own_builder} depend on the band count. Pass the source's --bands.")
    converted = _convert_quantum_stem(source, target, mapping)
    band_names = [name for name in tensors.keys() - converted.tensors if tensors[name].shape != probe[name].shape]
    if not band_names and not converted.tensors:
        raise InputError(f"No weight of {metadata.own_builder} depends on in_channels. Pass the source's --bands.")
    for name in band_names:
        tensors[name] = _convert_tensor(name, tensors[name], initial[name], probe[name].shape, mapping)
    return TransferredWeights(tensors | converted.tensors, converted.changed_circuit_count)


def _unwrap_downscaling(network: Network) -> Network:
    return network.network if isinstance(network, DownscaledNetwork) else network


def _select_entries(source: Tensor, default: Tensor, indices: Indices, axis: int = 0) -> Tensor:
    """Along `axis`, take the block of `source` for each of `indices`, and that of `default` where it is None."""
    blocks = default.chunk(len(indices), axis)
    source_blocks = source.split(blocks[0].shape[axis], axis)
    selected = [block if index is None else source_blocks[index] for block, index in zip(blocks, indices, strict=True)]
    return torch.cat(selected, axis)


def _convert_tensor(
    name: str, tensor: Tensor, initial: Tensor, probe_shape: torch.Size, mapping: BandMapping
) -> Tensor:
    """Convert each band axis of `tensor`. Channels after the bands, such as coordinates and edges, are kept."""
    source_count, target_count = mapping.source_count, len(mapping.source_indices)
    for axis in reversed(range(tensor.ndim)):
        if (size := tensor.shape[axis]) == probe_shape[axis]:
            continue
        if size < source_count or probe_shape[axis] - size != (target_count - source_count or 1):
            raise InputError(
                f"The tensor {name} of shape {tuple(tensor.shape)} has no axis with one entry per band, so it cannot "
                "be converted to other bands. Select the source's bands with --bands."
            )
        bands, others = tensor.split([source_count, size - source_count], axis)
        if axis == 1 and tensor.ndim > 1 and tensor.shape[0] == probe_shape[0]:
            matrix = torch.as_tensor(mapping.create_matrix(), dtype=tensor.dtype)
            bands = (bands.movedim(1, -1) @ matrix).movedim(-1, 1)
        else:  # per-band values, as in a batch norm of the input
            shape = [target_count if index == axis else side for index, side in enumerate(bands.shape)]
            default = initial.narrow(axis, 0, target_count)
            default = default if list(default.shape) == shape else bands.new_zeros(shape)
            bands = _select_entries(bands, default, mapping.source_indices, axis)
        tensor = torch.cat([bands, others], axis)
    return tensor


def _convert_quantum_stem(source: Network, target: Network, mapping: BandMapping) -> TransferredWeights:
    """Move each circuit to the position at which it reads its band, together with its batch norm and output weights."""
    modules = list(target.named_modules())
    position = next((index for index, (_, module) in enumerate(modules) if isinstance(module, QuantumStem)), None)
    if position is None:
        return TransferredWeights({})
    stem_name, stem = modules[position]
    source_stem = source.get_submodule(stem_name)
    indices, changed_count = _match_circuits(_get_circuit_bands(source_stem), _get_circuit_bands(stem), mapping)
    stored = source_stem.state_dict()
    tensors = {
        f"{stem_name}.{name}": _select_entries(stored[name], initial, indices) if initial.ndim else stored[name]
        for name, initial in stem.state_dict().items()
    }
    reader_name = next(name for name, module in modules[position:] if isinstance(module, nn.Conv2d))
    weight, initial = (network.get_parameter(f"{reader_name}.weight").detach() for network in (source, target))
    weight = _select_entries(weight, weight.new_zeros(len(weight), *initial.shape[1:]), indices, axis=1)
    if isinstance(target, QuantumWrapper):  # its reader adds one channel to each band
        weight = _select_entries(weight, torch.zeros_like(initial), mapping.source_indices)
    return TransferredWeights(tensors | {f"{reader_name}.weight": weight}, changed_count)


def _get_circuit_bands(stem: nn.Module) -> list[tuple[int, ...]]:
    assert isinstance(stem, QuantumStem)
    return stem.quanvolution.bands


def _match_circuits(
    source_bands: list[tuple[int, ...]], target_bands: list[tuple[int, ...]], mapping: BandMapping
) -> tuple[Indices, int]:
    """Return the source circuit of each target circuit, and how many have none that read the same bands."""
    unused = dict(enumerate(source_bands))
    indices = []
    for bands in target_bands:
        expected = tuple(mapping.source_indices[band] for band in bands)
        indices.append(index := next((index for index, other in unused.items() if other == expected), None))
        if index is not None:
            del unused[index]
    # Bands are correlated, so a trained circuit on another band is a better start than a new one.
    remaining = iter(unused)
    return [next(remaining, None) if index is None else index for index in indices], indices.count(None)
