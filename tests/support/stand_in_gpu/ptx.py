"""Decode PTX for interpreter.h. It covers what LLVM makes of our IR, and refuses the rest."""

import re
from array import array
from pathlib import Path

_HEADER = Path(__file__).with_name("interpreter.h").read_text()
_OPS, _KINDS = (
    [
        word.rstrip("_")
        for word in re.findall(r"\w+", re.search(rf"{name} : s64 {{([^}}]*)", _HEADER)[1])
    ]
    for name in ("Op", "Kind")
)
_TYPE = re.compile(r"pred|[usbf]\d+")
_LESS, _EQUAL, _GREATER, _UNORDERED = 1, 2, 4, 8
_ORDERED = {"lt": _LESS, "eq": _EQUAL, "gt": _GREATER}
_ORDERED |= {"le": _LESS | _EQUAL, "ge": _GREATER | _EQUAL, "ne": _LESS | _GREATER}
_OUTCOMES = _ORDERED | {f"{name}u": bits | _UNORDERED for name, bits in _ORDERED.items()}
_OUTCOMES |= {"num": _LESS | _EQUAL | _GREATER, "nan": _UNORDERED}
_VARIANTS = {
    **{(name, "wide"): f"{name}_wide" for name in ("mul", "mad")},
    **{("shf", way, "wrap"): f"shf_{way}" for way in "lr"},
    **{(name, "rn"): name for name in ("add", "sub", "mul", "fma", "div", "rcp", "sqrt", "cvt")},
    **{(name, "lo"): name for name in ("mul", "mad")},
    **{(name, "NaN"): f"{name}_nan" for name in ("min", "max")},
    ("mul", "hi"): "mul_hi",
    ("cvt", "rni"): "rint",
    ("cvt", "rmi"): "floor",
    ("cvt", "rzi"): "cvt",
}
_CARRIES = {(f"{n}{c}", "cc"): (f"{n}_carry", len(c)) for n in ("add", "sub") for c in ("", "c")}
_WORD = ("u", 64)


def decode(ptx, store):
    """The words that driver.cpp reads. `store` copies bytes to the card, and gives the address."""
    return _Decoder(re.sub(r"//.*", "", ptx), store).words()


class _Decoder:
    def __init__(self, text, store):
        parameters = re.findall(r"\.param \.u64 [^,()]*?(kernel_param_\d+)", text)
        self.registers = {name: k for k, name in enumerate(["%tid.x", "%ctaid.x", *parameters])}
        self.values, self.symbols = [0] * len(self.registers), {}
        self.code, self.labels, self.scope, shared = [], {}, "", 0
        tables = re.findall(r"\.global .* \.b8 (\w+)\[(\d+)\](?: = \{(.*)\})?", text)
        for name, size, listed in tables:  # zeros at the end are not listed
            given = bytes(map(int, re.findall(r"\d+", listed)))
            self.symbols[name] = store(given.ljust(int(size), b"\0"))
        for name, size in re.findall(r"\.shared \.align 16 \.b8 (\w+)\[(\d+)\]", text):
            self.symbols[name], shared = shared, shared + -(-int(size) // 16) * 16
        functions = re.findall(
            r"\.(?:func +\(.*?\)|entry) (\w+)\([^;{]*\{(.*?)^\}", text, re.S | re.M
        )
        for name, body in functions:
            self.scope = name
            self.labels[name] = len(self.code)
            for label, statement in re.findall(r"([$\w]+):|([@.a-z][^;]*);", body):
                if label:
                    self.labels[label] = len(self.code)
                elif not statement.startswith("."):
                    self.statement(statement)
        bound = re.search(r"\.maxntid (\d+)", text)
        self.header = [
            self.labels["kernel"],
            len(parameters),
            shared,
            int(bound[1]) if bound else 1024,
        ]

    def words(self):
        words = array("q", [*self.header, len(self.code), len(self.values)])
        for *fields, detail, size in self.code:
            words.extend(
                [*fields, self.labels[detail] if isinstance(detail, str) else detail, size]
            )
        words.frombytes(array("Q", self.values).tobytes())
        return words

    def register(self, operand):
        """Constants and the parameters of calls get registers too."""
        name = (self.scope, operand) if re.fullmatch(r"%\w+", operand) else operand
        if name not in self.registers:
            self.registers[name] = len(self.values)
            if operand[:2] in ("0f", "0d"):
                self.values.append(int(operand[2:], 16))
            elif operand[0] in "-0123456789":
                self.values.append(int(operand.rstrip("U"), 0) % 2**64)
            else:
                self.values.append(self.symbols.get(operand, 0))
        return self.registers[name]

    def emit(self, op, kind, *operands, source=_WORD, detail=0, size=0):
        types = [_KINDS.index(kind[0]), kind[1], _KINDS.index(source[0]), source[1]]
        numbers = [*map(self.register, operands), 0, 0, 0, 0][:4]
        self.code.append([_OPS.index(op), *types, *self.guard, *numbers, detail, size])

    def statement(self, text):
        negated, guard, opcode, rest = re.match(r"(?:@(!?)(\S+)\s+)?(\S+)(.*)", text, re.S).groups()
        self.guard = (self.register(guard), len(negated)) if guard else (-1, 0)
        words, operands = opcode.split("."), re.findall(r"[-%$.\w]+", rest)
        types = [_type(word) for word in words if _TYPE.fullmatch(word)]
        name, *options = key = tuple(word for word in words if not _TYPE.fullmatch(word))
        if name in ("ld", "st"):
            self.access(name, options, types[0], rest)
        elif key == ("atom", "global", "add"):  # threads run one at a time
            old, *_, term = operands
            place = re.search(r"\[.*\]", rest)[0]
            self.access("ld", options, types[0], f"%before, {place}")
            self.emit("add", types[0], "%after", "%before", term)
            self.access("st", options, types[0], f"{place}, %after")
            self.emit("mov", types[0], old, "%before")
        elif name == "call":
            result, function, argument = operands
            self.emit("mov", _WORD, f"{function}_param_0", argument)
            self.emit("call", _WORD, detail=function)
            self.emit("mov", _WORD, result, "func_retval0")
        elif name in ("bra", "ret") or opcode == "bar.warp.sync":
            self.emit(name, _WORD, detail=operands[0] if name == "bra" else 0)
        elif name == "setp":
            self.emit(name, types[0], *operands, detail=_OUTCOMES[".".join(options)])
        elif key in _CARRIES:
            self.emit(_CARRIES[key][0], types[0], *operands, detail=_CARRIES[key][1])
        elif name == "mov" and rest.strip().startswith("{"):
            low, high, both = operands
            self.emit("mov", ("u", 32), low, both)
            self.emit("shr", _WORD, high, both, "32")
        elif name == "mov" and "{" in rest:
            self.emit("pack", _WORD, *operands)
        else:
            self.emit(_VARIANTS[key] if options else name, types[0], *operands, source=types[-1])

    def access(self, name, options, kind, rest):
        base, offset = re.search(r"\[([%\w]+)\+?(-?\d*)\]", rest).groups()
        values, size = re.findall(r"[-%.\w]+", re.sub(r"\[.*\]", "", rest)), kind[1] // 8
        if options[0] == "param":
            assert not int(offset or 0)
            self.emit("mov", kind, *((*values, base) if name == "ld" else (base, *values)))
            return
        for k, value in enumerate(values):
            self.emit(
                f"{name}_{options[0]}",
                kind,
                *((value, base) if name == "ld" else (base, base, value)),
                detail=int(offset or 0) + k * size,
                size=0 if k else size * len(values),
            )


def _type(word):
    return ("u", 1) if word == "pred" else (word[0].replace("b", "u"), int(word[1:]))
