"""Carries orders out on a device's host. Standard library only, so that a guard starts quickly anywhere."""
