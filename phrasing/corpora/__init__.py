"""Saying it: the rows of a corpus in each style and form, and the check that none leaks a fact."""
