"""Text as token ids, for training and probing alike."""
