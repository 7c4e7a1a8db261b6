"""The aoa-sampler distribution and the OptunaHub package. `.ci/light-install` tests the installation itself."""

import ast
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import aoa

ROOT = Path(__file__).parents[1]
OTHER_PACKAGES = ("search_spaces", "studies", "trainers")
CORE_FILES = {
    path.relative_to(ROOT).as_posix()
    for path in (ROOT / "aoa").rglob("*.py")
    if path.relative_to(ROOT).parts[1] not in OTHER_PACKAGES
}


def read_project(directory):
    project = tomllib.loads((directory / "pyproject.toml").read_text())["project"]
    return project, {item.name: item.specifier for item in map(Requirement, project["dependencies"])}


def build_distribution(kind, project_directory, output_directory):
    script = f"from setuptools import build_meta; build_meta.build_{kind}({str(output_directory)!r})"
    subprocess.run([sys.executable, "-c", script], cwd=project_directory, check=True)
    (path,) = output_directory.iterdir()
    return path


def test_wheel_built_from_sdist_contains_exactly_the_core(tmp_path):
    clone = tmp_path / "clone"
    for name in ("aoa", "packaging"):
        shutil.copytree(ROOT / name, clone / name)
    shutil.copy(ROOT / "LICENSE", clone)
    stale_module = clone / "packaging/sampler/src/aoa/deleted.py"
    stale_module.parent.mkdir(parents=True, exist_ok=True)
    stale_module.touch()

    with tarfile.open(build_distribution("sdist", clone / "packaging/sampler", tmp_path / "sdist")) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    shutil.rmtree(clone)
    (project_directory,) = (tmp_path / "unpacked").iterdir()
    with zipfile.ZipFile(build_distribution("wheel", project_directory, tmp_path / "wheel")) as wheel:
        names = wheel.namelist()
    assert {name for name in names if ".dist-info/" not in name} == CORE_FILES | {"aoa/py.typed"}
    assert any(name.endswith("licenses/LICENSE") for name in names)


def test_light_dependencies_are_exactly_the_imports_of_the_core():
    module_names = set()
    for path in CORE_FILES:
        for node in ast.walk(ast.parse((ROOT / path).read_text("utf-8"))):
            if isinstance(node, ast.Import):
                module_names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module_names.add(node.module)
    third_party = {name.split(".")[0] for name in module_names} - sys.stdlib_module_names - {"aoa"}
    project, specifiers = read_project(ROOT / "packaging/sampler")
    optional_names = {Requirement(item).name for item in project["optional-dependencies"]["plot"]}
    assert {name.replace("_", "-") for name in third_party} == specifiers.keys() | optional_names


def test_light_metadata_matches_full_distribution_except_for_optuna():
    (light, light_specifiers), (full, full_specifiers) = read_project(ROOT / "packaging/sampler"), read_project(ROOT)
    assert all(light[key] == full[key] for key in ("version", "license", "requires-python"))
    assert "4.9.0" in light_specifiers.pop("optuna")
    assert light_specifiers.items() <= full_specifiers.items()


def test_packaging_directory_does_not_shadow_library():
    # Without __init__.py it is a namespace portion, and the installed regular package takes precedence.
    subprocess.run([sys.executable, "-c", "import packaging.version"], cwd=ROOT, check=True)


def test_optunahub_example_loads_package_and_optimizes(monkeypatch):
    readme = (ROOT / "packaging/optunahub/samplers/archimedes/README.md").read_text("utf-8")
    monkeypatch.chdir(ROOT)
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", readme, flags=re.DOTALL)[1], namespace)
    assert namespace["module"].ArchimedesSampler is aoa.ArchimedesSampler
    assert namespace["study"].best_params["x"] == pytest.approx(2, abs=0.1)
