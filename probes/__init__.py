"""The one likelihood scorer, ranking, baselines and metrics."""
