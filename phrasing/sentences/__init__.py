"""How one graph's relations are said: its templates, and the phrasebook that chooses them."""
