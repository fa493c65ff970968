"""Each kind of study, with its settings, its job and its report."""
