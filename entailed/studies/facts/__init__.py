"""Does a model learn what its training facts entail?"""
