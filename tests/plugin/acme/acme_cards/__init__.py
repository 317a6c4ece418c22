"""A plug-in for made-up cards, which uses every member of `Backend`."""
