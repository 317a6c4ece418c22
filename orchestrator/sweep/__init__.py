"""The driver: its loop, its live view, and signals."""
