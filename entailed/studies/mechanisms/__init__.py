"""Does a factorized world model generalise?"""
