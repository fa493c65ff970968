"""Scoring models that explain pairs of observations."""
