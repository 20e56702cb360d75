"""Reads the labels that `evaluate` and `tune` compare results with."""
