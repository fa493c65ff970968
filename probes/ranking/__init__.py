"""Ranking every name as the answer to a question, without scoring most of them."""
