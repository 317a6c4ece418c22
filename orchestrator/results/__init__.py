"""A run's folder: the journal, which is the record, and the tables that derive from it."""
