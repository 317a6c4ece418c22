"""Exports some machines' evidence as a zip, with nothing in it that names another machine."""
