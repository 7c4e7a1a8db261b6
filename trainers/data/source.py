"""The location of a data set and the options for decoding it."""

from dataclasses import dataclass

from aoa.trainers.errors import InputError

DEFAULT_ROAD_WIDTH = 6.0  # meters: two lanes
MAX_ROAD_WIDTH = 200


@dataclass(frozen=True)
class DataSource:
    """The location of a data set and the options for decoding it. Without paths, the scenes are synthetic.

    Attributes:
        data: A directory, or "massachusetts" for the download.
        images: A directory, file or glob pattern, for layouts that are not recognized.
        masks: The same for the masks, or for vector labels.
        bands: The band numbers to read, from 1. The default is all but alpha.
        road_values: The mask values that mean road.
        ignore_values: The mask values that count in no loss or metric.
        ground_resolution: The meters per pixel to resample georeferenced images to. The default is their median.
        band_meanings: The meaning of each of `bands`, by which files that declare theirs are reordered. The default
            is the most common order.
        road_width: The full width in meters of a centerline. The default is `DEFAULT_ROAD_WIDTH` for vector lines,
            and leaves raster masks unchanged.
        label_filter: An OGR SQL WHERE clause that selects the roads among vector labels.
    """

    data: str | None = None
    images: str | None = None
    masks: str | None = None
    bands: tuple[int, ...] | None = None
    road_values: tuple[int, ...] | None = None
    ignore_values: tuple[int, ...] | None = None
    ground_resolution: float | None = None
    band_meanings: tuple[str, ...] | None = None
    road_width: float | None = None
    label_filter: str | None = None

    def __post_init__(self) -> None:
        if self.bands is not None and (not self.bands or min(self.bands) < 1):
            raise InputError(f"Bands are counted from 1, as in --bands 1,2,3, but got {list(self.bands)}.")
        for option, values in (("--road-values", self.road_values), ("--ignore-values", self.ignore_values)):
            if values is not None and not values:
                raise InputError(f"{option} needs at least one value.")
        if shared_values := set(self.road_values or ()) & set(self.ignore_values or ()):
            raise InputError(f"The value {min(shared_values)} is in both --road-values and --ignore-values.")
        if self.road_width is not None and not 0 < self.road_width <= MAX_ROAD_WIDTH:
            raise InputError(
                f"--road-width must be above 0 and at most {MAX_ROAD_WIDTH} meters, got {self.road_width}."
            )
        if self.label_filter is not None and not self.label_filter.strip():
            raise InputError("--label-filter is empty. Pass a WHERE clause, such as \"highway = 'primary'\".")
        if "" in (self.data, self.images, self.masks):
            raise InputError("The path given for --data, --images or --masks is empty.")
        if self.data is None and (self.images is None) != (self.masks is None):
            raise InputError("Pass --images and --masks together, or --data with the directory that holds both.")

    @property
    def synthetic(self) -> bool:
        """Whether the scenes are generated instead of read from files."""
        return self.data is None and self.images is None
