import pytest

from aoa.trainers import Quanvolution, create_model
from aoa.trainers.checkpoints.qasm_export import export_qasm
from aoa.trainers.errors import InputError


def test_every_circuit_of_every_layer_gets_a_file_and_an_earlier_export_is_replaced(tmp_path):
    export_qasm(create_model("qdcnn", width=2), tmp_path)
    (tmp_path / "own.qasm").write_text("kept")
    network = create_model("qdcnn", width=2, circuit_count=3, quantum_layer_count=2)
    paths = export_qasm(network, tmp_path)
    expected = [text for module in network.modules() if isinstance(module, Quanvolution) for text in module.to_qasm()]
    assert [path.read_text() for path in paths] == expected
    assert len(set(expected)) == 6
    assert sorted(tmp_path.iterdir()) == [*paths, tmp_path / "own.qasm"]


def test_classical_model_and_output_file_are_rejected(tmp_path):
    with pytest.raises(InputError, match="no circuits"):
        export_qasm(create_model("dcnn", width=2), tmp_path / "circuits")
    assert not (tmp_path / "circuits").exists()
    (tmp_path / "circuits").touch()
    with pytest.raises(InputError, match="is a file"):
        export_qasm(create_model("qdcnn", width=2), tmp_path / "circuits")
