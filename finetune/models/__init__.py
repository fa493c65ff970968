"""Loading a model and running it on a trie, for training and probing alike."""
