"""`aoa-tune train`: continues the training of a run's model in this process, resumably."""

from contextlib import closing, suppress
from dataclasses import replace

import torch

from aoa.studies.errors import StopRequested, StudyError
from aoa.studies.execution.signals import defer_signals
from aoa.studies.reporting.result_writer import write_figures, write_tables
from aoa.studies.storage.checkpoint_keys import FINAL_MODEL, STATE, CheckpointKey, delete_checkpoint, offer_final_model
from aoa.studies.storage.filesystem import FileArtifactStore, FileLockManager
from aoa.studies.storage.run_directory import RunDirectory, load_study
from aoa.studies.training.context import TrainingContext
from aoa.studies.training.final_training import ScoringPlan, run_final_training
from aoa.studies.training.resumable_training import ResumableTraining
from aoa.trainers.checkpoints.loading import load_predictor
from aoa.trainers.checkpoints.metadata import ModelMetadata, read_metadata
from aoa.trainers.data import Dataset
from aoa.trainers.data.parallel import ProgressCallback
from aoa.trainers.models.custom import ModelFactory

_CHECKPOINT_SECONDS = 10


def continue_training(
    directory: RunDirectory,
    dataset: Dataset,
    sample_count: int,
    device: torch.device,
    model_factory: ModelFactory | None,
    progress: ProgressCallback,
) -> None:
    """Train the model of `directory` on `sample_count` more samples, and replace it if its validation IoU improves."""
    run_config, model = directory.read_config(), directory.get_model_path().read_bytes()
    metadata = read_metadata(model)
    artifacts, locks = FileArtifactStore(directory.path), FileLockManager(directory.path)
    state_key = CheckpointKey.for_continued_training(metadata.trial, metadata.samples, STATE)
    with defer_signals() as stop_reason, closing(locks), suppress(StopRequested):
        if not locks.try_acquire("train"):
            raise StudyError(f"Another command is training {directory.path} already.")

        def raise_if_stopped() -> None:
            if stop_reason.signal:
                raise StopRequested

        context = TrainingContext(
            run_config, dataset, device, model_factory, artifacts, raise_if_stopped, _CHECKPOINT_SECONDS
        )
        network = load_predictor(model, device, model_factory).network
        training = ResumableTraining(context, metadata, state_key, network=network)

        def train() -> ModelMetadata:
            training.train(
                sample_count=sample_count,
                decay=True,
                after_step=lambda: progress("Training", training.trainer.samples_seen, sample_count),
            )
            training.save()
            return training.measure(training.trainer.samples_seen)[1]

        final_model, preview = run_final_training(training, train, model, ScoringPlan())
        offer_final_model(artifacts, replace(state_key, kind=FINAL_MODEL), final_model, preview)
        directory.update_model(final_model, preview)
        delete_checkpoint(artifacts, state_key)
    stop_reason.reraise_signal()
    study = load_study(directory.path)
    write_tables(directory, run_config, study)
    write_figures(directory, run_config, study)
