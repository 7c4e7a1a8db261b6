import pytest
import torch

from aoa.studies.config.options import resolve_options
from aoa.studies.config.resolution import resolve_run_config
from aoa.studies.config.run_config import create_metadata
from aoa.studies.storage.checkpoint_keys import STATE, CheckpointKey
from aoa.studies.storage.filesystem import FileArtifactStore
from aoa.studies.training.context import TrainingContext
from aoa.studies.training.resumable_training import ResumableTraining
from aoa.trainers.data import dataset_from_arrays


@pytest.fixture
def context(arrays, tmp_path):
    dataset, options = dataset_from_arrays(*arrays), resolve_options({"study": "unet", "samples": 64, "crop": 16})
    run_config = resolve_run_config(
        options, None, dataset=dataset, source=None, model_factory=None, on_gpu=False, storage=None
    )
    return TrainingContext(
        run_config, dataset, torch.device("cpu"), None, FileArtifactStore(tmp_path), lambda: None, 10
    )


@pytest.fixture
def create_training(context):
    """Open the training of a tiny U-Net with the given trial number, from its checkpoint if it has one."""

    def create(trial=0, **values):
        values = context.run_config.space.start | {"width": 4, "levels": 2, "learning_rate": 0.01} | values
        metadata = create_metadata(context.run_config, context.dataset, values, trial)
        return ResumableTraining(context, metadata, CheckpointKey(trial, STATE))

    return create
