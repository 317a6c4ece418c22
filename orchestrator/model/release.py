"""The version of gridsoak, and that of the run folders it writes."""

VERSION = "0.1.0"
FORMAT = 1
