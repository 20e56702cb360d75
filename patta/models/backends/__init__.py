"""The engines that can run a saved model."""
