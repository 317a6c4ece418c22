"""From an experiment and its hosts to a plan, and from a run so far to what is left of it."""
