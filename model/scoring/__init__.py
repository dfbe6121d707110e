"""From features to answers: initial weights, the scoring rule, and fitting it to a project. Needs no torch."""
