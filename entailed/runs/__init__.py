"""Recipes, run folders and launching, for a study of any kind."""
