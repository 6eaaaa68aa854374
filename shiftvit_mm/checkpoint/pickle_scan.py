"""Follow a pickle's opcodes without building its objects, to learn what loading it would cost.

`weights_only` keeps a file from running code. It does not keep a few bytes from declaring a
terabyte, repeating one list without end, or replacing a method of an `OrderedDict`.
"""

import math
import pickletools
import re
from dataclasses import dataclass, field
from typing import Any

DEEPEST = 32
# Data may be referred to several times, as tied weights are, but only so often.
_MOST_REPEATS = 8
_FREE_ENTRIES = 200_000
_BYTES_PER_ENTRY = 64

_TENSORS = {"_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"}
_PARAMETERS = {"_rebuild_parameter", "_rebuild_parameter_with_state"}
_WITH_STATE = {"OrderedDict", "HistoryBuffer", "Namespace", "_reconstruct", "dtype"}
_OTHER_CALLS = {"Counter", "Size", "complex", "device", "encode", "getattr", "scalar", "set"}
_FIXED_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}


class UnsafePickleError(Exception):
    """The message completes "The file ..."."""


@dataclass(eq=False, slots=True)
class _Node:
    """Stands for a container, a global or the result of a call. Scalars stand for themselves."""

    name: str
    items: list[Any] = field(default_factory=list)
    elements: int = 0


def scan_pickle(stream: Any, data_bytes: int) -> None:
    """Read one pickle, and raise `UnsafePickleError` unless it is cheap and plain.

    Args:
        stream: A binary file or a memory map, at the pickle's start. It is left at its end.
        data_bytes: The size of the file that holds the pickle and its tensors.
    """
    _Scan(data_bytes).run(stream)


class _Scan:
    def __init__(self, data_bytes: int) -> None:
        self._entries_left = _FREE_ENTRIES
        self._elements_left = _MOST_REPEATS * data_bytes + _FREE_ENTRIES

    def run(self, stream: Any) -> None:
        stack: list[Any] = []
        marks: list[int] = []
        memo: dict[Any, Any] = {}
        for opcode, argument, _ in pickletools.genops(stream):
            name = opcode.name
            self._entries_left += _MOST_REPEATS * _entries_in_scalar(argument)
            if name.endswith("BINPUT"):
                memo[argument] = stack[-1]
            elif name.endswith("BINGET"):
                stack.append(memo[argument])
            elif name == "MARK":
                marks.append(len(stack))
            elif name.startswith(("TUPLE", "APPEND", "SETITEM")):
                start = len(stack) - _FIXED_COUNTS[name] if name in _FIXED_COUNTS else marks.pop()
                items, stack[start:] = stack[start:], []
                if name.startswith("TUPLE"):
                    stack.append(_Node("tuple"))
                elif name.startswith("SETITEM"):
                    self._charge(items[::2])  # Keys are hashed.
                stack[-1].items += items
            elif name.startswith("EMPTY_"):
                stack.append(_Node(name.removeprefix("EMPTY_").lower()))
            elif name == "GLOBAL":
                stack.append(_Node(str(argument).replace(" ", ".")))
            elif name in ("REDUCE", "NEWOBJ"):
                stack[-2:] = [self._call(*stack[-2:])]
            elif name == "BUILD":
                self._set_state(stack[-2], stack.pop())
            elif name == "BINPERSID":
                self._charge(stack[-1:])
                stack[-1] = _Node("storage", elements=self._declared(stack[-1].items[4:5], 0))
            elif name == "STOP":
                self._charge(stack, reads_tensors=False)
            elif opcode.stack_before:
                raise UnsafePickleError(f"uses the pickle opcode {name}, which torch does not read")
            elif opcode.stack_after:
                stack.append(argument)

    def _call(self, function: _Node, arguments: _Node) -> _Node:
        name, given = function.name.rpartition(".")[2], arguments.items
        if arguments.name == "tuple" and "." in function.name:
            if name == "_rebuild_from_type_v2":
                return self._call(given[0], given[2])
            if name in _TENSORS | _PARAMETERS:
                self._charge(given, reads_tensors=False)
                count = self._declared(given[2].items) if name in _TENSORS else given[0].elements
                return _Node("tensor", elements=count)
            if name in _WITH_STATE | _OTHER_CALLS and _is_usual_call(name, given):
                self._charge(given)
                return _Node(name, list(given))
        raise UnsafePickleError(
            f"holds more than tensors and plain data: it refers to {function.name}"
        )

    def _set_state(self, target: _Node, state: _Node) -> None:
        is_dict = target.name == "OrderedDict"
        # torch keeps the versions of a state dict's modules in `_metadata`.
        if target.name not in _WITH_STATE or (is_dict and state.items[::2] != ["_metadata"]):
            raise UnsafePickleError(f"is not plain data: it sets attributes of one {target.name}")
        self._charge([state])
        target.items.append(state)

    def _declared(self, shape: list[int], share: int = 1) -> int:
        """Count the elements of a shape. A storage has no share, as its tensors are counted."""
        count = math.prod(max(side, 1) for side in shape[:DEEPEST])
        if count > self._elements_left or len(shape) > DEEPEST:
            raise UnsafePickleError("declares tensors far larger than the data that it holds")
        self._elements_left -= share * count
        return count

    def _charge(self, values: list[Any], *, reads_tensors: bool = True, depth: int = 0) -> None:
        """Pay for one walk through `values`."""
        if depth > DEEPEST:
            raise UnsafePickleError(f"has data nested more than {DEEPEST} deep")
        for value in values:
            self._entries_left -= _entries_in_scalar(value)
            if isinstance(value, _Node):
                self._entries_left -= value.elements * reads_tensors
                self._charge(value.items, reads_tensors=reads_tensors, depth=depth + 1)
            if self._entries_left < 0:
                raise UnsafePickleError("repeats its data into far more entries than it holds")


def _entries_in_scalar(value: Any) -> int:
    return 1 + len(value) // _BYTES_PER_ENTRY if isinstance(value, str | bytes) else 1


def _is_usual_call(name: str, arguments: list[Any]) -> bool:
    """With other arguments than pickle and numpy write, these take any amount of memory."""
    if name == "encode":
        return arguments[1:] == ["latin1"]
    if name == "dtype":
        return re.fullmatch(r"[biuf]\d\d?", str(arguments[0])) is not None
    return name != "_reconstruct" or arguments[1].items == [0]
