"""The machinery under the public API: steps, views, outputs, merging and the engine."""
