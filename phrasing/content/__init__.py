"""What there is to say: a split's paths, the remedies' further ones, and the lessons of `varied`."""
