import os
import shutil
import signal

import numpy as np
import pytest
from PIL import Image

# Tests run in parallel and start workers, and oversubscribing the cores makes torch many times slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")
if not shutil.which("nvidia-smi"):  # Triton reads this on import, which torch may trigger in any test
    os.environ.setdefault("TRITON_INTERPRET", "1")
# A shell starts background jobs with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def isolate_cache(tmp_path_factory):
    """Keep decoded scenes out of the user's own cache."""
    os.environ["AOA_TUNE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def arrays():
    """Eight small scenes with a bright cross of road."""
    rng = np.random.default_rng(0)
    masks = np.zeros((8, 64, 64), bool)
    for mask, (row, column) in zip(masks, rng.integers(4, 56, (8, 2)), strict=True):
        mask[row : row + 4] = mask[:, column : column + 4] = True
    return (rng.integers(0, 140, (8, 64, 64, 3)) + 70 * masks[..., None]).astype(np.uint8), masks


@pytest.fixture(scope="session")
def data(arrays, tmp_path_factory):
    """A data directory with the scenes of `arrays`."""
    directory = tmp_path_factory.mktemp("data") / "roads"
    for kind, images in zip(("images", "masks"), arrays, strict=True):
        (directory / kind).mkdir(parents=True)
        for index, image in enumerate(images):
            Image.fromarray(image).save(directory / kind / f"scene {index}.png")
    return directory


@pytest.fixture
def command(capfd):
    """A function that runs `aoa-tune` in this process and returns its exit status, stdout and stderr."""
    from aoa.studies.cli import main

    def run_command(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capfd.readouterr()

    return run_command
