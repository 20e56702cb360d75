"""The version rises whenever results change, which keeps `predict` from resuming an older run."""

__version__ = "2.2.0"
