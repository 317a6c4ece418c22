"""gridsoak."""
