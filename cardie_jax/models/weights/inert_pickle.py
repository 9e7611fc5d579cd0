"""Reads a pickle as plain data. Nothing in it is imported, built or called.

`pickle.Unpickler` is not used even with a restricted `find_class`: a file could still make it set
attributes on whatever that returns, or allocate any amount of memory.
"""

import dataclasses
import pickletools
import re
from collections.abc import Callable
from typing import IO, Any

from cardie_jax.errors import require

_EXPECTED = re.compile(
    r"torch\.(\w+Storage|Size|device|b?float\d+|_utils\._rebuild_(tensor|tensor_v2|parameter))"
    r"|(torch\.nn|torchvision\.(models|ops|transforms)|ultralytics|models)(\.\w+)*\.[A-Z]\w*"
    r"|collections\.OrderedDict|(__builtin__|builtins)\.set|argparse\.Namespace|_codecs\.encode"
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))|pathlib\.[\w.]*Path"
)
"""The names that checkpoints use. Any other would be as harmless here, but marks a bad file."""

_LITERAL = re.compile(r"(BIN)?INT\d?|LONG\d?|BINFLOAT|(SHORT_)?BIN(STRING|UNICODE|BYTES)")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TAKES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2, "BUILD": 1}


@dataclasses.dataclass(eq=False, repr=False)
class PickledObject:
    """A record of an object that was not built: its class or function, arguments and state."""

    name: str
    args: Any = ()
    state: Any = None


def read_pickle(file: IO[bytes], persistent_load: Callable[[Any], Any] = lambda id_: id_) -> Any:
    """The next pickle in `file`, as built-in containers and `PickledObject`s.

    An `OrderedDict` becomes a dict. A persistent id is replaced by `persistent_load` of it.
    """
    stacks: list[list] = [[]]
    memo: dict[int, Any] = {}
    for opcode, argument, _ in pickletools.genops(file):
        if opcode.name == "MARK":
            stacks.append([])
        elif opcode.name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if argument is None else argument] = stacks[-1][-1]
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            stacks[-1].append(memo[argument])  # type: ignore[index]
        elif opcode.name == "BINPERSID":
            stacks[-1].append(persistent_load(stacks[-1].pop()))
        elif opcode.name not in ("PROTO", "FRAME", "STOP"):
            marked = pickletools.markobject in opcode.stack_before
            count = _TAKES.get(opcode.name, 0)
            items = stacks.pop() if marked else [stacks[-1].pop() for _ in range(count)][::-1]
            stacks[-1].append(_step(opcode.name, argument, items, stacks[-1]))
    return stacks[-1].pop()


def _step(opcode: str, argument: Any, items: list, stack: list) -> Any:
    """The value that an opcode leaves on top of the stack."""
    match opcode:
        case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
            return tuple(items)
        case "EMPTY_LIST" | "EMPTY_SET":
            return []
        case "EMPTY_DICT":
            return {}
        case "APPEND" | "APPENDS" | "ADDITEMS":
            stack[-1].extend(items)
            return stack.pop()
        case "SETITEM" | "SETITEMS":
            stack[-1].update(_named(zip(items[::2], items[1::2], strict=True)))
            return stack.pop()
        case "BUILD":
            if isinstance(stack[-1], PickledObject):
                stack[-1].state = items[0]
            return stack.pop()
        case "GLOBAL":
            return _reference(*argument.split(" "))
        case "STACK_GLOBAL":
            return _reference(stack.pop(-2), stack.pop())
        case "REDUCE" | "NEWOBJ":
            return _call(stack.pop(-2), stack.pop())
    return argument if _LITERAL.fullmatch(opcode) else _CONSTANTS[opcode]


def _named(pairs: Any) -> dict[str, Any]:
    """Only names lead to tensors, and hashing a deeply nested key could overflow the stack."""
    return {key: value for key, value in pairs if isinstance(key, str)}


def _reference(module: str, name: str) -> PickledObject:
    path = ".".join((module, name))
    require(
        len(path) < 200 and _EXPECTED.fullmatch(path),
        f"it asks to load {path[:80]!r}, which weights do not need; nothing was run",
    )
    return PickledObject(path)


def _call(function: PickledObject, args: tuple) -> Any:
    if function.name == "collections.OrderedDict":
        return _named(args[0] if args else ())
    return PickledObject(function.name, args)
