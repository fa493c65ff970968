"""Teaching by Gauss-Newton steps in a K-FAC metric. docs/training.md gives the method."""
