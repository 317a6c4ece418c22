"""The terms that gridsoak uses, as frozen dataclasses and enums. This package imports only the standard library."""
