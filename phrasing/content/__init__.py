"""What there is to say: a split's paths, the remedies' paths, and the pairs of `varied`."""
