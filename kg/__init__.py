"""Graphs, constraints, proofs and hold-out. Nothing here loads torch."""
