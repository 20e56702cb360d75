"""Tells whether a policy helps, and finds a better one."""
