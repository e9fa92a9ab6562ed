"""`@frozen`: a frozen dataclass that is quick to define.

`@dataclass(frozen=True)` compiles six methods anew for each class, which would be a third of Weft's start-up. Here
five are shared, and the constructor is compiled when it is first needed.
"""

from __future__ import annotations

from copy import copy
from dataclasses import FrozenInstanceError, dataclass, field, fields, is_dataclass
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")

_DEFINED: list[Any] = []


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    cls.__doc__ = cls.__doc__ or f"{cls.__name__}()"  # or `dataclass` would work one out, slowly
    # A dataclass must be as frozen as its base. Asking for that compiles two methods, so only subclasses do.
    dataclass(init=False, eq=False, repr=False, frozen=is_dataclass(cls))(cls)
    vars(cls)["__dataclass_params__"].frozen = True
    shared = {"__eq__": _equal, "__hash__": _hash, "__repr__": _repr, "__setattr__": _refuse, "__delattr__": _refuse}
    for name, method in {"__init__": _Constructor(cls), **shared}.items():
        if name not in vars(cls):
            setattr(cls, name, method)
    _DEFINED.append(cls)
    return cls


def compile_constructors() -> None:
    """For a process that has time now, and whose forks will not."""
    for cls in _DEFINED:
        _ = cls.__init__


class _Constructor:
    """Stands in for `__init__`, and replaces itself with that of a real frozen dataclass with the same fields."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type) -> Any:
        cls = self._cls
        body = {name: getattr(cls, name) for name in ("__doc__", "__module__", "__post_init__") if hasattr(cls, name)}
        body |= {part.name: copy(part) for part in fields(cls)}
        body["__annotations__"] = {part.name: part.type for part in fields(cls)}
        twin: Any = dataclass(frozen=True, eq=False, repr=False)(type(cls.__name__, (), body))
        cls.__init__ = twin.__init__
        return twin.__init__.__get__(instance, owner)


def _refuse(self: object, name: str, *_: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change field {name!r}")


def _equal(self: Any, other: Any) -> Any:
    if type(other) is not type(self):
        return NotImplemented
    return _compared(self) == _compared(other)


def _compared(self: Any) -> list[object]:
    return [getattr(self, part.name) for part in fields(self) if part.compare]


def _hash(self: Any) -> int:
    return hash(tuple(getattr(self, f.name) for f in fields(self) if (f.compare if f.hash is None else f.hash)))


def _repr(self: Any) -> str:
    shown = (f"{part.name}={getattr(self, part.name)!r}" for part in fields(self) if part.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
