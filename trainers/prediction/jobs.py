"""Validates every input and every output path before anything is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from aoa.trainers.data.pairing import SkippedFile, format_skipped_files
from aoa.trainers.data.parallel import ProgressCallback, raise_errors, run_parallel
from aoa.trainers.data.rasters.imagery import get_pixel_type
from aoa.trainers.errors import InputError
from aoa.trainers.prediction.compatibility import check_value_range, get_model_shape, sample_pixels, select_bands
from aoa.trainers.prediction.inputs import list_inputs, name_results
from aoa.trainers.prediction.predictor import Predictor
from aoa.trainers.prediction.provenance import OVERLAY_SUFFIX, compute_input_digest, find_conflict


@dataclass(frozen=True)
class PredictionJob:
    """One validated input and the paths of its results."""

    image_path: Path
    map_path: Path
    overlay_path: Path
    graph_path: Path | None
    bands: tuple[int, ...]  # the file's bands, in the model's order
    model_shape: tuple[int, int]  # the image's shape at the model's ground resolution
    pixel_count: int
    input_digest: str
    overwrite: bool

    @property
    def output_paths(self) -> list[Path]:
        """The paths of all results."""
        return [path for path in (self.map_path, self.overlay_path, self.graph_path) if path]

    def check_replaceable(self) -> None:
        """Raise `InputError` if writing the results would destroy a file."""
        for path in self.output_paths:
            if path.is_dir():
                raise InputError(f"{path} is a directory. Move it, or choose another --out.")
            if not self.overwrite and (conflict := find_conflict(path, self.input_digest)):
                raise InputError(
                    f"{path} {conflict}. Choose another --out for {self.image_path}, or pass --overwrite to replace it."
                )


def plan_jobs(
    predictor: Predictor,
    inputs: Sequence[Path],
    output_directory: Path,
    *,
    vector: bool,
    overwrite: bool,
    progress: ProgressCallback | None,
    report_skipped: Callable[[str], None],
) -> list[PredictionJob]:
    """Return one job per image, or raise one `InputError` for all problems. See `predict_files` for the arguments."""
    from aoa.trainers.data.rasters.files import open_raster_file

    listing = list_inputs(inputs)
    names = name_results(inputs, listing.images, listing.errors)
    input_file_ids = {_get_file_id(path) for path in chain(listing.images, *listing.sources.values()) if path.exists()}

    def plan_job(image: Path) -> PredictionJob | None:
        map_path, overlay_path = (output_directory / f"{names[image]}{suffix}" for suffix in (".tif", OVERLAY_SUFFIX))
        with open_raster_file(image) as raster:
            raster.check_truncation()
            try:
                bands = select_bands(raster, predictor)
                check_value_range(predictor, raster.name, get_pixel_type(raster), sample_pixels(raster, bands))
            except InputError:
                if image not in listing.parent_vrts:
                    raise
                listing.skipped_files.append(SkippedFile(image, f"predicted through {listing.parent_vrts[image].name}"))
                return None
            job = PredictionJob(
                image,
                map_path,
                overlay_path,
                map_path.with_suffix(".gpkg") if vector else None,
                bands,
                model_shape=get_model_shape(raster, predictor),
                pixel_count=raster.shape[0] * raster.shape[1],
                input_digest=compute_input_digest([image, *listing.sources.get(image, ())], raster.get_georeference()),
                overwrite=overwrite,
            )
        for path in job.output_paths:
            if path.exists() and _get_file_id(path) in input_file_ids:
                raise InputError(f"The result for {image} would overwrite the input {path}. Choose another --out.")
        job.check_replaceable()
        return job

    jobs = run_parallel(plan_job, listing.images, "Checking files", progress, listing.errors)
    for line in format_skipped_files(listing.skipped_files):
        report_skipped(line)
    raise_errors(listing.errors)
    return [job for job in jobs if job]


def _get_file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode, which all links to a file and all spellings of its name share."""
    status = path.stat()
    return status.st_dev, status.st_ino
