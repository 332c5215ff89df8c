"""Reading a pickle as data.

`pickletools` splits the stream into opcodes and they are replayed here, so nothing that the file
names is ever imported or called. Unlike an `Unpickler` with a restricted `find_class`, this also
cannot be made to allocate a huge memo or to hash a deeply nested key.
"""

import io
import pickletools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from xvarscale.storage.schema import require

MAX_OPCODES = 1_000_000

_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8", "NONE"),
}
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_IGNORED = {"PROTO", "FRAME", "READONLY_BUFFER", "STOP"}
_TAKES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_UNQUOTED = {b"S", b"P", b"V", b"i"}  # text opcodes, which pickletools would try to unescape


@dataclass(eq=False, repr=False)
class Call:
    """What a pickle would have called, had it been run."""

    name: str
    args: tuple[Any, ...] = ()
    state: Any = None


def loads(data: bytes, allowed: Collection[str]) -> Any:
    """The built-in values in a binary pickle, with a `Call` in place of every other object.

    It may mention only the `allowed` globals, given as ``module.name``.
    """
    require(data[:1] == b"\x80", "not a binary pickle")
    machine, stream = _Machine(allowed), io.BytesIO(data)
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        require(count < MAX_OPCODES, "it exceeds the size limit")
        machine.step(opcode.name, argument)
        upcoming = data[stream.tell() : stream.tell() + 1]
        require(upcoming not in _UNQUOTED, "not a binary pickle")
    (result,) = machine.stack
    return result


class _Machine:
    def __init__(self, allowed: Collection[str]) -> None:
        self.allowed = allowed
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if opcode == "EMPTY_LIST" else {})
            case "MARK":
                self.marks.append(len(stack))
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take(opcode)))
            case "APPEND" | "APPENDS":
                items = self._take(opcode)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(opcode)
                require(all(type(key) is str for key in items[::2]), "a key is not text")
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            case "GLOBAL":
                stack.append(self._global(*argument.split(" ")))
            case "STACK_GLOBAL":
                stack[-2:] = [self._global(*stack[-2:])]
            case "REDUCE":
                stack[-2:] = [Call(stack[-2].name, stack[-1])]
            case "BUILD":
                stack[-2].state = stack[-1]
                stack.pop()
            case "BINPERSID":
                stack[-1] = Call("persistent", stack[-1])
            case _:
                require(opcode in _IGNORED, f"unexpected pickle opcode {opcode}")

    def _take(self, opcode: str) -> list[Any]:
        start = len(self.stack) - _TAKES[opcode] if opcode in _TAKES else self.marks.pop()
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _global(self, module: str, name: str) -> Call:
        require(type(module) is type(name) is str and len(module + name) < 200, "bad global")
        require(f"{module}.{name}" in self.allowed, f"it holds a {module}.{name}")
        return Call(f"{module}.{name}")
