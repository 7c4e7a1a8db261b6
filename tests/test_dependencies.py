import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement


@pytest.mark.parametrize(
    ("name", "version"),
    [("onnxscript", "0.5.7"), ("sqlalchemy", "2.0.10"), ("filelock", "3.29.7"), ("optuna", "6.0.0")],
)
def test_unsupported_version_is_excluded(name, version):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    requirements = map(Requirement, project["dependencies"] + project["optional-dependencies"]["onnx"])
    assert version not in next(requirement for requirement in requirements if requirement.name == name).specifier
