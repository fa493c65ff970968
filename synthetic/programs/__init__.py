"""Program-induction tasks: pairs of observations, each joined by a hidden program."""
