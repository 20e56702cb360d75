"""Reads and writes rasters that have a place on the map, by window."""
