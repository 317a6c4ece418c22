"""The driver: its loop, the state that it shows, and the ways in which a person stops it."""
