"""What a function's bytecode says about the values that it reads. In doubt, it says nothing."""

import dis
import inspect
import re
import types
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

UNKNOWN, ATTRIBUTE = object(), object()
_VARIABLES = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_CALLS = ("CALL", "CALL_FUNCTION", "CALL_METHOD")
_NAMES_IN_TEXT = re.compile(r"^\w+\Z|(?<=\.)\w+(?=[^{}\s]*})")  # also in `"{0.gain}".format`
_PLAIN_CONTAINERS = (dict, list, tuple)
_COMPARES_OR_PRINTS = re.compile(r"_*(eq|ne|contains|count|index|repr|str|ascii|p?format)_*")


class Step(NamedTuple):
    """An instruction, with its net `effect` on the stack's depth. Branches have none."""

    op: str
    argument: Any
    effect: int | None
    offset: int


class Call(NamedTuple):
    """The name of the variable that is called, and the steps that compute each argument."""

    function: str
    arguments: list[list[Step]]


@lru_cache(1024)
def steps_of(code: types.CodeType) -> list[Step]:
    steps: list[Step] = []
    for x in dis.get_instructions(code):
        if x.is_jump_target or "JUMP" in x.opname:
            steps.append(Step("BRANCH", None, None, x.offset))
        if x.opname == "LOAD_FAST_LOAD_FAST":
            steps += [Step("LOAD_FAST", name, 1, x.offset) for name in x.argval]
        elif x.opname not in ("EXTENDED_ARG", "NOP"):
            argument = x.argrepr if x.opname in ("BINARY_OP", "FORMAT_VALUE") else x.argval
            steps.append(Step(x.opname, argument, dis.stack_effect(x.opcode, x.arg), x.offset))
    return steps


def names_read(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """Each name in some code, and how: `name[constant]`, for an `ATTRIBUTE`, or `UNKNOWN`."""
    steps = steps_of(code)
    for place, (op, argument, *_) in enumerate(steps):
        if isinstance(argument, str) and op != "LOAD_CONST":
            after = steps[place + 1 : place + 3]
            is_lookup = [step.op for step in after] == ["LOAD_CONST", "BINARY_SUBSCR"]
            if argument in code.co_names or argument in code.co_freevars:
                is_dotted = after[0].op in _ATTRIBUTES and after[0].argument[:2] != "__"
                use = ATTRIBUTE if is_dotted else UNKNOWN
                yield argument, after[0].argument if is_lookup else use
        elif op == "MATCH_CLASS":
            yield "__match_args__", UNKNOWN
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_read(constant)
        for text in constant if isinstance(constant, tuple | frozenset) else [constant]:
            if isinstance(text, str):
                yield from ((name, UNKNOWN) for name in _NAMES_IN_TEXT.findall(text))


def compares_or_prints(code: types.CodeType) -> bool:
    """Whether some code may format an object, or compare it with anything but a constant."""
    return any(map(_COMPARES_OR_PRINTS.fullmatch, code.co_names)) or any(
        step.op.startswith(("FORMAT_", "BINARY_MODULO"))
        or (step.op, step.argument) == ("BINARY_OP", "%")
        or (step.op in ("COMPARE_OP", "CONTAINS_OP") and before.op != "LOAD_CONST")
        for before, step in pairwise(steps_of(code))
    )


@lru_cache(1024)
def calls_in(code: types.CodeType) -> dict[int, Call]:
    """The calls that have no branch in their arguments, by offset."""
    steps, calls = steps_of(code), {}
    for place, step in enumerate(steps):
        if step.op not in _CALLS:
            continue
        start = end = place - (steps[place - 1].op == "PRECALL")
        arguments, depth = list[list[Step]](), 0
        while len(arguments) < step.argument and (effect := steps[start - 1].effect) is not None:
            start, depth = start - 1, depth + effect
            if depth == 1:
                arguments, end, depth = [steps[start:end], *arguments], start, 0
        function = steps[start - 1 - (steps[start - 1].op == "PUSH_NULL")]
        if len(arguments) == step.argument and function.op.startswith(_VARIABLES):
            calls[step.offset] = Call(function.argument, arguments)
    return calls


def value_of(steps: list[Step], frame: types.FrameType) -> Any:
    """Evaluate variables, attributes, items and strings, running none of the user's code."""
    stack: list[Any] = []
    for op, argument, *_ in steps:
        top = stack[-1] if stack else UNKNOWN
        if op == "LOAD_CONST":
            stack.append(argument)
        elif op.startswith(_VARIABLES):
            scope = frame.f_globals if op == "LOAD_GLOBAL" else frame.f_locals
            stack.append(scope.get(argument, UNKNOWN))
        elif op in _ATTRIBUTES and type(top) is str:
            stack[-1] = getattr(top, argument)
        elif op in _CALLS and type(getattr(stack[~argument], "__self__", None)) is str:
            method, *values = stack[~argument:]
            stack[~argument:] = [method(*values) if {*map(type, values)} <= {str, int} else UNKNOWN]
        elif op == "BINARY_MODULO" or (op, argument) == ("BINARY_OP", "%"):
            is_plain = {type(stack[-2]), type(top)} <= {str, int}
            stack[-2:] = [stack[-2] % top if is_plain else UNKNOWN]
        elif op == "LOAD_ATTR":
            found = inspect.getattr_static(top, argument, UNKNOWN)
            stack[-1] = UNKNOWN if hasattr(type(found), "__get__") else found
        elif op in ("FORMAT_VALUE", "FORMAT_SIMPLE") and not argument and type(top) in (str, int):
            stack[-1] = str(top)
        elif op in ("BUILD_STRING", "BINARY_ADD") or (op, argument) == ("BINARY_OP", "+"):
            pieces = [stack.pop() for _ in range(argument if op == "BUILD_STRING" else 2)][::-1]
            stack.append("".join(pieces) if set(map(type, pieces)) == {str} else UNKNOWN)
        elif op == "BINARY_SUBSCR" and type(stack[-2]) in _PLAIN_CONTAINERS:
            stack[-2:] = [stack[-2][top] if type(top) in (str, int) else UNKNOWN]
        elif op != "PRECALL":
            return UNKNOWN
        if stack[-1] is UNKNOWN:
            return UNKNOWN
    return stack[-1]
