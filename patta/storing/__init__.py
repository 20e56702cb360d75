"""Saves a wrapper, as a policy file or as one exported model."""
