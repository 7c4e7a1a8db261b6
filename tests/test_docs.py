import re
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PUBLIC_PACKAGES = [
    "aoa",
    "aoa.search_spaces",
    "aoa.studies",
    "aoa.trainers",
    "aoa.trainers.data",
    "aoa.trainers.optimizers",
    "aoa.trainers.prediction",
    "aoa.trainers.scores",
]


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def get_anchors(page):
    headings = re.findall(r"^#+ (.+)$", read_prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("package", PUBLIC_PACKAGES)
def test_api_reference_lists_exactly_the_exported_names(package):
    (page,) = (page for page in PAGES if page.name == "api.md")
    section = read_prose(page).split(f"\n## `{package}`\n")[1].split("\n## ")[0]
    name_cells = re.findall(r"^\| (.+?) \|", section, flags=re.MULTILINE)
    documented_names = re.findall(r"`(\w+)[^`]*`", " ".join(name_cells))
    assert sorted(documented_names) == sorted(import_module(package).__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in get_anchors(target), f"{path}#{anchor}"
