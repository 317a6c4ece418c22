"""Reads and checks the experiment and lab files, expands the matrix into cells, and selects among them."""
