"""Fields of a dataclass that are worked out when they are first read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


@dataclass(frozen=True)
class Later:
    """A placeholder for a lazy field's value. Whoever reads the field gets the value that `make` returns."""

    make: Callable[[], Any]


class _LazyField:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        if isinstance(value := vars(instance)[self._name], Later):
            value = vars(instance)[self._name] = value.make()
        return value

    def __set__(self, instance: object, value: Any) -> None:
        vars(instance)[self._name] = value


def lazy_fields(*names: str) -> Callable[[Class], Class]:
    """Return a class decorator that lets these fields be given a `Later`. It goes above `@dataclass`."""

    def decorate(kind: Class) -> Class:
        for name in names:
            setattr(kind, name, _LazyField(name))
        return kind

    return decorate
