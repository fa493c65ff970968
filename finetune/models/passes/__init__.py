"""Running a model on rows of tokens, to score them or to write more."""
