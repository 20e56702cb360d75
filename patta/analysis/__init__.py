"""Tells whether a policy helps, finds a better one, and saves it."""
