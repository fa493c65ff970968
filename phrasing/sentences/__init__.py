"""How one graph's relations are said: the templates, fitted to its facts, and the bank of wordings."""
