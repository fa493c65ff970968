"""How one graph's relations are said: templates fitted to its facts, and the bank of wordings."""
