"""Labels from GeoJSON, GeoPackage and Shapefile. Importing this package does not import pyogrio or shapely."""

from aoa.trainers.data.vectors.formats import find_vector_sidecars, is_vector_path

__all__ = ["find_vector_sidecars", "is_vector_path"]
