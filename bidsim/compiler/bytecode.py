"""Which names a function's code mentions."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

_LOAD_GLOBAL, _LOAD_NAME = dis.opmap["LOAD_GLOBAL"], dis.opmap["LOAD_NAME"]


class Mention(NamedTuple):
    """A global or enclosed variable with the attributes that follow it, as in `np.random.rand`."""

    names: tuple[str, ...]
    line: int


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """All global and attribute names."""
    return tuple(sorted({name for each in nested(code) for name in each.co_names}))


def globals_in(code: CodeType) -> list[str]:
    """The global names alone. `dis` would take ten times as long, at the start of every process."""
    found = set()
    for each in nested(code):
        prefix, raw = 0, each.co_code
        for operation, byte in zip(raw[::2], raw[1::2], strict=True):
            if operation == _LOAD_GLOBAL:
                found.add(each.co_names[(prefix | byte) >> 1])  # the lowest bit is a flag
            elif operation == _LOAD_NAME:
                found.add(each.co_names[prefix | byte])
            prefix = (prefix | byte) << 8 if operation == dis.EXTENDED_ARG else 0
    return sorted(found)


@functools.lru_cache(maxsize=1024)
def mentions(code: CodeType) -> list[Mention]:
    found, continues = [], False
    for step in (step for each in nested(code) for step in dis.get_instructions(each)):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            line = step.positions and step.positions.lineno
            found.append(Mention((step.argval,), line or code.co_firstlineno))
            continues = True
        elif continues and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            found[-1] = found[-1]._replace(names=(*found[-1].names, step.argval))
        elif step.opname != "EXTENDED_ARG":
            continues = False
    return found


@functools.lru_cache(maxsize=1024)
def imports(code: CodeType) -> list[str]:
    """The modules that it imports in its body."""
    steps = (step for each in nested(code) for step in dis.get_instructions(each))
    return [step.argval for step in steps if step.opname == "IMPORT_NAME"]
