"""Shows views to a model, and yields its undone outputs."""
