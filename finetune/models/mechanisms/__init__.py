"""World models of mechanisms."""
