"""Pickles that cannot run code: plain containers, arrays, and the classes marked `storable`."""

import io
import pickle
from collections import Counter
from typing import Any, NoReturn, TypeVar

import numpy as np

Class = TypeVar("Class", bound=type)

_PLAIN = {type(None), bool, int, float, str, bytes, tuple, list, set, dict}
_CLASSES: dict[str, type] = {}


def storable(cls: Class) -> Class:
    """Allow a named tuple, or a class whose attributes are its whole state."""
    _CLASSES[cls.__name__] = cls
    return cls


def dumps(value: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def loads(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content)).load()


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[str, Any] | None:
        if (cls := type(value)) in _PLAIN:
            return None
        if cls is np.ndarray:
            np.save(file := io.BytesIO(), value, allow_pickle=False)
            return "ndarray", file.getvalue()
        if cls is Counter:
            return "Counter", dict(value)
        if _CLASSES.get(cls.__name__) is not cls:
            raise pickle.PicklingError(f"{cls.__name__} is not storable.")
        return cls.__name__, tuple(value) if isinstance(value, tuple) else vars(value)


class _Unpickler(pickle.Unpickler):
    """A pickle never gets hold of a class or a function, so it has nothing to call."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data.")

    def persistent_load(self, stored: tuple[str, Any]) -> Any:
        name, state = stored
        if name == "ndarray":
            return np.lib.format.read_array(io.BytesIO(state), allow_pickle=False)
        if name == "Counter":
            return Counter(state)
        if issubclass(cls := _CLASSES[name], tuple):
            return tuple.__new__(cls, state)
        vars(value := object.__new__(cls)).update(state)
        return value
