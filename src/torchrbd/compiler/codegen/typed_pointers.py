"""Rewrite our IR for LLVM 14 and 15, as in the llvmlite 0.42 that Isaac Sim 5 bundles.

They have no `ptr`, no `splat` and no implicit declarations. Every pointer becomes an `i8*`, and is
cast where it is used. Only the forms that this package writes are covered.
"""

import itertools
import re

_SPACE = r"((?: addrspace\(\d\))?)"
_TYPE = r"(<[^>]+>|\[[^\]]+\]|\w+)"
_GLOBAL = re.compile(rf"^(@\w+) = internal{_SPACE} \w+ {_TYPE}", re.MULTILINE)
_ACCESS = re.compile(
    rf"(?:(\S+) = )?(getelementptr|load(?: atomic)?|store) {_TYPE}.*?, ptr{_SPACE} ([%@]\w+)"
)
_ATOMIC = re.compile(rf"(\S+ = atomicrmw \w+) ptr{_SPACE} (%\w+), (\w+) (.*)")
_INTRINSIC = re.compile(r"call (.+?) (@llvm\.[\w.]+)\((.*)\)")


def with_typed_pointers(module: str) -> str:
    casts = {
        name: f"bitcast ({kind}{space}* {name} to i8{space}*)"
        for name, space, kind in _GLOBAL.findall(module)
    }
    lines, names = [], (f"%cast{n}" for n in itertools.count())
    for line in module.splitlines():
        for part in _cast_at_use(_without_splats(line), next(names)):
            is_definition = part.startswith("@")
            lines.append(
                part if is_definition else re.sub(r"@\w+", lambda x: casts.get(x[0], x[0]), part)
            )
    text = re.sub(rf"(?<![\w.%@])ptr\b{_SPACE}", r"i8\1*", "\n".join(lines))
    text = re.sub(r"(@llvm\.\w+\.p0)", r"\1i8", text)
    return "\n".join([text, *_declarations(text)])


def _without_splats(line: str) -> str:
    if "splat" not in line:
        return line
    lanes = int(re.findall(r"<(\d+) x", line)[0])
    return re.sub(r"splat \((.+?)\)", lambda x: f"<{', '.join([x[1]] * lanes)}>", line)


def _cast_at_use(line: str, cast: str) -> list[str]:
    if atomic := _ATOMIC.fullmatch(line):
        start, space, pointer, kind, rest = atomic.groups()
        return [
            f"{cast} = bitcast ptr{space} {pointer} to {kind}{space}*",
            f"{start} {kind}{space}* {cast}, {kind} {rest}",
        ]
    if not (access := _ACCESS.match(line)):
        return [line]
    result, operation, kind, space, pointer = access.groups()
    before = f"{cast} = bitcast ptr{space} {pointer} to {kind}{space}*"
    line = line.replace(f"ptr{space} {pointer}", f"{kind}{space}* {cast}")
    if operation != "getelementptr":
        return [before, line]
    after = f"{result} = bitcast {kind}{space}* {cast}.moved to ptr{space}"
    return [before, line.replace(result, f"{cast}.moved", 1), after]


def _declarations(text: str) -> list[str]:
    calls = {name: (result, arguments) for result, name, arguments in _INTRINSIC.findall(text)}
    declarations = []
    for name, (result, arguments) in calls.items():
        without_vectors = re.sub(r"(?<=> )<[^>]*>", "constant", arguments)
        kinds = [argument.rpartition(" ")[0] for argument in without_vectors.split(", ")]
        declarations.append(f"declare {result} {name}({', '.join(kinds)})")
    return declarations
