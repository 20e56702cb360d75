"""From image files to results in their own pixels."""
