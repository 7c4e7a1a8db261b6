"""Finds scenes that show the same ground, by their georeference and by their pixels."""
