"""Recipes, and running their arms and seeds."""
