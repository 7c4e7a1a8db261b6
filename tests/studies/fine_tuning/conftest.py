import shutil
from pathlib import Path

import pytest

FORMAT_1_RUN = Path(__file__).parents[2] / "formats/format_1/killed_in_continued_training"


@pytest.fixture
def source_run(tmp_path):
    """A `unet` of width 4 and two levels, which release 0.1.0 trained on `arrays` to an IoU above 0.99."""
    return Path(shutil.copytree(FORMAT_1_RUN, tmp_path / "source"))
