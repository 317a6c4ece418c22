"""The words of gridsoak, as frozen dataclasses and enums. Standard library only."""
