"""Runs and scores scenes that need not fit in memory."""
