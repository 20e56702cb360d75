"""Merges the outputs of many views, one at a time."""
