"""Runs saved models fast. It knows nothing of test-time augmentation."""
