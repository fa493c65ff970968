"""NEO and its baselines: models that explain a pair of observations by a hidden program."""
