"""Models, objectives and the one training loop."""
