"""Makes a pipeline's wrapper and preprocessing from its models, configs and options."""
