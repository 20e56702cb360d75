"""What a model is, and how saved and live ones are run."""
