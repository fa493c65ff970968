"""Worlds that are a sum of mechanisms."""
