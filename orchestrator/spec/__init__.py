"""Files to cells: read, check, expand, select."""
