"""Operations on a run's model: continued training, evaluation, prediction and export.

Each method imports its own dependencies, because imports dominate the time of a small job.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from aoa.studies.config import budget
from aoa.studies.config.run_config import RunConfig
from aoa.studies.execution.signals import exit_on_termination
from aoa.studies.held_out import select_given_scenes, select_own_scenes
from aoa.studies.run_data import inherit_source, load_run_dataset
from aoa.studies.storage.run_directory import CONFIG_FILE, MODEL_FILE, RunDirectory, find_model_path
from aoa.trainers.checkpoints.loading import load_predictor
from aoa.trainers.checkpoints.metadata import read_metadata
from aoa.trainers.data import NO_DATA, Dataset, DataSource, load_dataset
from aoa.trainers.data.parallel import ProgressCallback
from aoa.trainers.devices import select_device
from aoa.trainers.errors import InputError
from aoa.trainers.models.custom import ModelFactory, resolve_model_factory
from aoa.trainers.prediction import Predictor, predict_files
from aoa.trainers.prediction.compatibility import check_value_range


def _ignore_progress(task_name: str, completed_count: int, total_count: int) -> None:
    pass


class TrainedRun:
    """The model of a run.

    Args:
        path: A run directory or, for `predictor`, `predict` and `export`, its best.safetensors alone.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        model: The factory of a custom model, as "module:function" or the function. A run never imports stored names.
        progress: Called with a task name, the completed count and the total count.

    Raises:
        InputError: If `path` holds no readable model.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        device: str = "auto",
        model: str | ModelFactory | None = None,
        progress: ProgressCallback = _ignore_progress,
    ) -> None:
        self.model_path = find_model_path(Path(path))
        self.directory = RunDirectory(self.model_path.parent)
        self.metadata = read_metadata(self.model_path)
        self.device, self._model_factory, self._progress = select_device(device), resolve_model_factory(model), progress

    @cached_property
    def run_config(self) -> RunConfig:
        """The run's configuration, which `predict` and `export` do not need."""
        if self.model_path.name != MODEL_FILE or not (run_config := self.directory.find_config()):
            raise InputError(f"{self.model_path} alone serves only `predict` and `export`. Pass its run directory.")
        return run_config

    @cached_property
    def predictor(self) -> Predictor:
        """The model, loaded on `device`."""
        return load_predictor(self.model_path, self.device, self._model_factory)

    def load_dataset(self, source: DataSource | Dataset | None = None) -> Dataset:
        """Load the run's own data, with the split that the run was made with.

        Args:
            source: The data's new location if it has moved, or the data set of a run on arrays.

        Raises:
            InputError: If the data is missing or is not the run's.
        """
        expected, stored_source = self.run_config.fingerprint, self.run_config.source
        if isinstance(source, Dataset):
            dataset = source
            if source.fingerprint != expected and source.reload:
                dataset = load_run_dataset(self.directory, source.reload)
        elif stored_source is None:
            raise InputError("This run was made on arrays. Pass them from Python, or score other data with --data.")
        else:
            located = inherit_source(source, stored_source) if source else stored_source
            if located.data and located.data != "massachusetts" and not Path(located.data).expanduser().exists():
                raise InputError(f"{located.data} does not exist. If the run's data has moved, pass it with --data.")
            dataset = load_run_dataset(self.directory, partial(load_dataset, located, progress=self._progress))
        if dataset.fingerprint != expected:
            raise InputError(
                f"Dataset fingerprint {dataset.fingerprint} does not match {expected} in "
                f"{self.directory.path / CONFIG_FILE}. Pass the original data with --data."
            )
        return dataset

    def evaluate(self, source: DataSource | Dataset | None = None) -> dict[str, Any]:
        """Score the model, at its stored threshold, on scenes that neither trained nor chose it.

        Args:
            source: Other data, or the run's own data set. By default the run's test split is scored.

        Returns:
            Every metric, and `threshold`, `split`, `scene_count` (also as `scenes`), `left_out_count` and `warnings`.

        Raises:
            InputError: If the data does not fit the model, or if no scene is left to score.
        """
        if isinstance(source, DataSource):
            held_out = select_given_scenes(self.directory, self.run_config, self.metadata, source, self._progress)
        else:
            held_out = select_own_scenes(self.load_dataset(source))
        scenes, scene_count = held_out.scenes, len(held_out.indices)
        if scenes.pixels.shape[1] != len(self.metadata.bands):
            raise InputError(f"The model reads {len(self.metadata.bands)} bands, not {scenes.pixels.shape[1]}.")
        if held_out.split == "other":
            subsample = slice(None, None, 1 + len(scenes.labels) // 50_000)
            values = scenes.pixels[subsample][scenes.labels[subsample] != NO_DATA]
            check_value_range(self.predictor, "The given data", scenes.pixels.dtype.name, [values])
        from aoa.trainers.scores import score_masks
        from aoa.trainers.scores.routing import ScenePrediction, predict_scene

        def predict_scenes() -> Iterator[ScenePrediction]:
            for completed_count, index in enumerate(held_out.indices):
                self._progress("Scoring", completed_count, scene_count)
                yield predict_scene(self.predictor, scenes, index)

        return score_masks(predict_scenes()) | {
            "threshold": self.metadata.threshold,
            "split": held_out.split,
            "scenes": scene_count,
            "scene_count": scene_count,
            "left_out_count": held_out.left_out_count,
            "warnings": [
                *held_out.warnings,
                *(self.run_config.init_from.warnings if self.run_config.init_from else ()),
            ],
        }

    def predict(
        self,
        inputs: Sequence[str | Path],
        out: str | Path,
        *,
        probabilities: bool = False,
        vector: bool = False,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write a map and an overlay for each image, and return the paths of the maps and road graphs.

        Args:
            inputs: Image files, and directories to search recursively.
            out: The output directory.
            probabilities: Write float32 probabilities instead of 0 and 255.
            vector: Also write the road graph, as a GeoPackage.
            overwrite: Also replace files that are not unchanged results of the same image.
        """
        paths = [Path(path) for path in inputs]
        with exit_on_termination():
            return predict_files(
                self.predictor,
                paths,
                Path(out),
                probabilities=probabilities,
                vector=vector,
                overwrite=overwrite,
                progress=self._progress,
            )

    def export(self, path: str | Path | None = None) -> Path:
        """Write the model as ONNX to `path`, by default beside the model file, and return that path."""
        from aoa.trainers.checkpoints.onnx_export import export_onnx, format_onnx_metadata

        path, metadata = Path(path or self.model_path.with_suffix(".onnx")), self.metadata
        if path.suffix.lower() != ".onnx":
            raise InputError(f"The exported file must end in .onnx, unlike {path}.")
        with exit_on_termination():
            export_onnx(self.predictor.network, metadata.mean, metadata.std, path, format_onnx_metadata(metadata))
        return path

    def export_qasm(self, output_directory: str | Path | None = None) -> list[Path]:
        """Write each circuit of each quantum layer as an OpenQASM 3 file, and return their paths.

        Args:
            output_directory: By default `circuits` beside the model file.

        Raises:
            InputError: If the model has no quantum layer.
        """
        from aoa.trainers.checkpoints.qasm_export import export_qasm

        with exit_on_termination():
            return export_qasm(self.predictor.network, Path(output_directory or self.model_path.with_name("circuits")))

    def train(self, samples: int | None = None, source: DataSource | Dataset | None = None) -> bool:
        """Continue training the model, and replace it if the result scores better on validation.

        Args:
            samples: The number of training crops. By default a multiple of those so far.
            source: As for `load_dataset`.

        Returns:
            Whether the model was replaced.
        """
        from aoa.studies.continued_training import continue_training

        previous = self.metadata  # it has no samples if fine-tuning kept the initial weights
        samples = samples or budget.get_continued_sample_count(previous.samples or self.run_config.samples)
        continue_training(
            self.directory, self.load_dataset(source), samples, self.device, self._model_factory, self._progress
        )
        self.metadata = read_metadata(self.directory.get_model_path())
        self.__dict__.pop("predictor", None)
        return self.metadata.samples > previous.samples
