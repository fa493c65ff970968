"""Scoring world models of mechanisms."""
