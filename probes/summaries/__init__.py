"""Figures that come from records alone, with no model."""
