import pytest

from aoa.studies.reporting.circuit_figure import plot_first_circuit
from aoa.trainers import Quanvolution, create_model
from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.checkpoints.serialization import serialize_model


def plot_network(name, **parameters):
    network = create_model(name, width=2, **parameters)
    metadata = ModelMetadata(network=name, parameters=parameters, bands=(1, 2, 3), mean=(), std=(), crop=16)
    return network, plot_first_circuit(serialize_model(network, metadata))


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("qdcnn", {"quantum_layer_count": 2, "gate_set": "qaoa", "hadamard": True, "qubits": 3}),
        ("qcnn", {"early_pooling": True, "downscale": 2, "gate_set": "cry"}),
        ("qdcnn", {"stem_stride": 2, "downscale": 2}),
        ("dcnn", {"quantum": True}),
    ],
)
def test_figure_shows_the_angles_of_the_first_circuit(name, parameters):
    network, figure = plot_network(name, **parameters)
    circuits = next(module.circuits for module in network.modules() if isinstance(module, Quanvolution))
    labels = [text.get_text() for text in figure.axes[0].texts]
    drawn_angles = {label.partition("\n")[2] for label in labels if "." in label}
    assert drawn_angles == {f"{angle:.2f}" for angle in circuits.angles[0].flatten().tolist()}
    assert labels.count("H") == circuits.qubits * circuits.hadamard


def test_classical_model_has_no_figure():
    assert plot_network("dcnn")[1] is None
