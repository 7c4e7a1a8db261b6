"""Writes georeferenced road maps and road graphs for image files, one strip at a time."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from aoa.trainers.atomic_write import PARTIAL_PREFIX, atomic_path
from aoa.trainers.data.parallel import ProgressCallback
from aoa.trainers.data.rasters.base import Strip
from aoa.trainers.data.rasters.imagery import read_strips
from aoa.trainers.graphs.road_mask import RoadMask
from aoa.trainers.prediction.jobs import PredictionJob, plan_jobs
from aoa.trainers.prediction.overlay import OverlayBuilder
from aoa.trainers.prediction.predictor import Predictor
from aoa.trainers.prediction.provenance import append_record, get_sidecar_path, list_dependent_paths
from aoa.trainers.prediction.streaming import predict_on_input_grid


def predict_files(
    predictor: Predictor,
    inputs: Sequence[Path],
    output_directory: Path,
    *,
    probabilities: bool = False,
    vector: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
    report_skipped: Callable[[str], None] = lambda line: print(line, file=sys.stderr),
) -> list[Path]:
    """Write the map `<stem>.tif` and `<stem>_overlay.png` for each image, and return the paths of the maps and graphs.

    Args:
        predictor: The model.
        inputs: Image files, and directories to search recursively.
        output_directory: Receives the results. If stems repeat, the inputs' subdirectories are repeated in it.
        probabilities: Write float32 probabilities instead of 0 and 255.
        vector: Also write the road graph `<stem>.gpkg`, and draw it on the overlay.
        overwrite: Also replace files that are not unchanged results of the same image. Inputs are never replaced.
        progress: Called with the task, and the completed and total number of files or pixels.
        report_skipped: Called with each line of the list of skipped files.

    Raises:
        InputError: An input does not match the model, or a result would replace a file.
        OSError: A result cannot be written. Results that were complete remain.
    """
    jobs = plan_jobs(
        predictor,
        [Path(path).expanduser() for path in inputs],
        Path(output_directory).expanduser(),
        vector=vector,
        overwrite=overwrite,
        progress=progress,
        report_skipped=report_skipped,
    )
    completed_count, total_count = 0, sum(job.pixel_count for job in jobs)

    def report_pixels(pixel_count: int) -> None:
        nonlocal completed_count
        completed_count += pixel_count
        if progress:
            progress("Predicting", completed_count, total_count)

    for job in jobs:
        with _translate_write_errors(job.map_path):
            _run_job(predictor, job, probabilities, report_pixels)
    return [path for job in jobs for path in (job.map_path, job.graph_path) if path]


class _WriteError(OSError):
    """An error that already names the result."""


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    """Name `path` in every write error. rasterio passes some of GDAL's errors on as they are, without `errno`."""
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import RasterioError

    try:
        yield
    except (RasterioError, CPLE_BaseError) as error:
        raise OSError(f"Cannot write {path}; the disk may be full. GDAL reports: {error.__cause__ or error}") from error
    except _WriteError:
        raise
    except OSError as error:
        raise _WriteError(f"Cannot write {path}: {error.strerror or error}.") from error


def _run_job(predictor: Predictor, job: PredictionJob, probabilities: bool, report: Callable[[int], None]) -> None:
    job.map_path.parent.mkdir(parents=True, exist_ok=True)
    # GDAL and SQLite create files beside those that they write, and leave them behind after an error.
    with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=job.map_path.parent) as directory, ExitStack() as replacements:
        new_paths = {path: Path(directory, f"result{path.suffix}") for path in job.output_paths}
        _write_results(predictor, job, new_paths, probabilities, report)
        for path, new_path in new_paths.items():
            with _translate_write_errors(path if path == job.graph_path else job.map_path):
                append_record(new_path, job.input_digest)
            new_path.replace(replacements.enter_context(atomic_path(path)))
        job.check_replaceable()  # again, because a prediction can take hours
        for stale_path in chain.from_iterable(map(list_dependent_paths, job.output_paths)):
            stale_path.unlink(missing_ok=True)
        # GDAL writes a sidecar for a CRS or control points that GeoTIFF cannot hold.
        if (new_sidecar_path := get_sidecar_path(new_paths[job.map_path])).exists():
            new_sidecar_path.replace(get_sidecar_path(job.map_path))


def _write_results(
    predictor: Predictor,
    job: PredictionJob,
    new_paths: dict[Path, Path],
    probabilities: bool,
    report: Callable[[int], None],
) -> None:
    """Write each of the results of `job` to its entry in `new_paths`."""
    from aoa.trainers.data.rasters.files import open_raster_file
    from aoa.trainers.prediction.geotiff import create_map

    # The graph is traced on the model's grid, where pixels are square and roads are as wide as in training.
    road_mask = RoadMask(job.model_shape) if job.graph_path else None

    def collect_roads(values: np.ndarray) -> None:
        if road_mask:
            road_mask.append_rows(predictor.apply_threshold(values), values)

    with open_raster_file(job.image_path) as raster:
        shape, georeference = raster.shape, raster.get_georeference()
        overlay = OverlayBuilder(predictor, shape)

        def read_input() -> Iterator[Strip]:
            for rows, planes, valid in read_strips(raster, job.bands):
                overlay.add_imagery(rows.start, np.moveaxis(planes, 0, -1), valid)
                yield rows, planes, valid

        strips = predict_on_input_grid(predictor, read_input(), shape, job.model_shape, collect_roads)
        with create_map(new_paths[job.map_path], shape, "float32" if probabilities else "uint8", georeference) as file:
            for rows, values, valid in strips:
                window = (rows.start, rows.stop), (0, shape[1])
                road = predictor.apply_threshold(values) & valid
                file.write(values if probabilities else road * np.uint8(255), window=window)
                file.write_mask(valid * np.uint8(255), window=window)
                overlay.add_roads(rows.start, road[0])
                report(valid.size)
    graph = None
    if job.graph_path and road_mask:
        from aoa.trainers.graphs.geopackage import write_geopackage
        from aoa.trainers.graphs.vectorization import vectorize_mask

        graph = vectorize_mask(road_mask)
        with _translate_write_errors(job.graph_path):
            write_geopackage(new_paths[job.graph_path], graph, shape, georeference)
    overlay.write_png(new_paths[job.overlay_path], graph)
