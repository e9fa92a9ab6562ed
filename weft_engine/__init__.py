"""Durable multi-agent coding workflows, as plain async Python."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weft_engine._exports import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # On first use, so that the reaper and the waker, which live in this package, stay small.
        if name.startswith("_") and name != "__all__":
            raise AttributeError(name)
        from importlib.util import find_spec

        from weft_engine.util.gc_pause import import_for_good

        if find_spec(f"{__name__}.{name}"):  # `from weft_engine import sandbox` asks here before it imports that
            raise AttributeError(name)
        exports = import_for_good("weft_engine._exports")
        if name == "__all__" or name in exports.__all__:
            return globals().setdefault(name, getattr(exports, name))
        raise AttributeError(f"module 'weft_engine' has no attribute {name!r}")
