"""Recognizes features whose attributes say that only some of them are roads."""

from collections.abc import Mapping

import numpy as np

ROAD_CLASSES = {"road", "roads", "street", "streets", "highway"}
OTHER_CLASSES = {"building", "buildings", "water", "waterway", "hydro", "river", "rail", "railway", "railroad"}
OTHER_CLASSES |= {"vegetation", "forest", "tree", "trees", "landuse", "natural"}
MAX_CLASS_COUNT = 50  # a field with more values holds names


def suggest_road_filter(columns: Mapping[str, np.ndarray]) -> str | None:
    """Return a WHERE clause for the roads if the text `columns` show roads and another class, and otherwise None."""
    for field, column in columns.items():
        values = {value for value in column if isinstance(value, str)}
        road_values = sorted(value for value in values if value.lower() in ROAD_CLASSES)
        if road_values and len(values) <= MAX_CLASS_COUNT and OTHER_CLASSES & {value.lower() for value in values}:
            return f"{field} = '{road_values[0]}'"
    # An OpenStreetMap export has one field for each class.
    if "highway" in columns and (is_road := columns["highway"].astype(bool)).any():
        other_fields = OTHER_CLASSES & columns.keys()
        if any(columns[field][~is_road].astype(bool).any() for field in other_fields):
            return "highway IS NOT NULL"
    return None
