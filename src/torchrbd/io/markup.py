"""XML as a tree whose elements know their lines. Nothing is expanded or fetched."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from torchrbd.errors import RobotFileError

MAX_DEPTH = 100
MAX_ELEMENTS = 500_000

EXPAND_XACRO = (
    "Expanding xacro runs code, so it needs a file named *.xacro or the argument xacro_args={}."
)

# An unclosed match runs to the end of the text, so that no part is scanned twice.
_ASIDE = re.compile(
    r"<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:(-->)|\Z)|<\?xml\s.*?(?:(\?>)|\Z)", re.DOTALL
)
_WEB_PAGE = re.compile(r"\s*<(?:!doctype\s+)?html\b", re.IGNORECASE)
# The XML parser under urdfdom and MuJoCo takes an ampersand that starts no reference as it is.
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)")
_TAG = re.compile(r"<([^\s<>/!?]+)")
_CUT_SHORT = {
    expat.errors.codes[message]
    for message in (
        expat.errors.XML_ERROR_NO_ELEMENTS,
        expat.errors.XML_ERROR_UNCLOSED_TOKEN,
        expat.errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
    )
}


@dataclass(eq=False, repr=False, slots=True)
class Element:
    """An XML element. Namespace prefixes stay part of tags and attribute names."""

    tag: str
    attributes: dict[str, str]
    label: str
    line: int
    parent: "Element | None"
    children: list["Element"] = field(default_factory=list)
    has_text: bool = False

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def only(self, tag: str) -> "Element | None":
        """The child with this tag, if any. Repeats must agree, or one would be lost."""
        found = self.all(tag)
        for other in found[1:]:
            first, second = ([(e.tag, e.attributes) for e in x.walk()] for x in (found[0], other))
            if first != second:
                raise other.error(f"expected one <{tag}>, but line {found[0].line} has another.")
        return found[0] if found else None

    def child(self, tag: str) -> "Element":
        """Like `only`, for a child that must be there."""
        found = self.only(tag)
        if found is None:
            raise self.error(f"expected a <{tag}> inside it.")
        return found

    def attribute(self, name: str) -> str:
        """The value of an attribute that must be there, and be more than a xacro expression."""
        value = self.attributes.get(name, "")
        if not value.strip():
            raise self.error(f'expected a value for {name}="...".')
        if "${" in value or "$(" in value:
            raise self.error(f"{self.show(name)} holds a xacro expression. {EXPAND_XACRO}")
        return value

    def walk(self) -> Iterator["Element"]:
        """This element and all below it, in file order."""
        pending = [self]
        while pending:
            element = pending.pop()
            yield element
            pending.extend(reversed(element.children))

    def show(self, name: str) -> str:
        return f'{_short(name)}="{_short(self.attributes[name])}"'

    def describe(self) -> str:
        """Such as `line 7, <origin> of joint 'elbow'`."""
        owner: Element | None = self
        while owner is not None and "name" not in owner.attributes:
            owner = owner.parent
        tag = f"<{_short(self.tag)}>"
        if owner is None or owner.parent is None:
            return f"line {self.line}, {tag}"
        named = f"{_short(owner.tag)} {_short(owner.attributes['name'])!r}"
        return f"line {self.line}, " + (named if owner is self else f"{tag} of {named}")

    def error(self, message: str) -> RobotFileError:
        return RobotFileError(f"{self.label}, {self.describe()}: {message}")

    def note(self, message: str) -> str:
        """A sentence for the file's warning."""
        return f"On {self.describe()}: {message.rstrip('. ')}."


def without_asides(text: str) -> str:
    """`text` without its comments and its declaration. Every line keeps its number."""
    return _ASIDE.sub(_blank, _with_line_feeds(text))


def top_tag(text: str) -> str | None:
    """The first element's tag, found without judging the rest."""
    found = _TAG.search(without_asides(text))
    return found[1] if found else None


def is_web_page(text: str) -> bool:
    return bool(_WEB_PAGE.match(without_asides(text[: 2**16])))


def parse(text: str, label: str) -> Element:
    """The top element of `text`. `label` names the source in errors."""
    text, builder = _with_line_feeds(text), _Builder(label)
    tidy = _BARE_AMPERSAND.sub("&amp;", without_asides(text))
    try:
        builder.parser.Parse(tidy.encode(errors="surrogatepass"), True)
    except expat.ExpatError as error:
        line = "".join(text.split("\n", error.lineno)[error.lineno - 1 : error.lineno])
        reason = expat.ErrorString(error.code)
        if error.code in _CUT_SHORT:
            reason += "; the file may be truncated"
        if builder.open:
            reason += f", inside <{_short(builder.open[-1].tag)}> from line {builder.open[-1].line}"
        raise RobotFileError(
            f"{label}, line {error.lineno}: not well-formed XML ({reason}): "
            f"{_short(line.strip())!r}"
        ) from None
    return builder.top


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _blank(match: re.Match[str]) -> str:
    """Drop a comment or declaration: real files misplace those, and put `--` in comments."""
    return " " + "\n" * match[0].count("\n") if match.lastindex else match[0]


def _short(text: str) -> str:
    return text if len(text) <= 120 else text[:117] + "..."


class _Builder:
    top: Element

    def __init__(self, label: str) -> None:
        self.label = label
        self.open: list[Element] = []
        self.count = 0
        # Without a namespace separator, expat accepts prefixes that were never declared.
        self.parser = expat.ParserCreate("utf-8")
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = lambda _tag: self.open.pop()
        self.parser.CharacterDataHandler = self._text
        self.parser.StartDoctypeDeclHandler = self._doctype

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self.count += 1
        if self.count > MAX_ELEMENTS:
            raise self._error(f"more XML elements than the limit of {MAX_ELEMENTS:,}.")
        if len(self.open) == MAX_DEPTH:
            raise self._error(f"XML nesting deeper than the limit of {MAX_DEPTH} levels.")
        parent = self.open[-1] if self.open else None
        element = Element(tag, attributes, self.label, self.parser.CurrentLineNumber, parent)
        if parent is None:
            self.top = element
        else:
            parent.children.append(element)
        self.open.append(element)

    def _text(self, text: str) -> None:
        if text.strip():
            self.open[-1].has_text = True

    def _doctype(self, _name: str, system: str | None, _public: str | None, subset: int) -> None:
        # With an external DTD, expat would silently drop unknown entities from attribute values.
        if system or subset:
            raise self._error(
                "the DOCTYPE can declare entities, and an entity is never expanded. "
                "Remove it and write the values out."
            )

    def _error(self, message: str) -> RobotFileError:
        return RobotFileError(f"{self.label}, line {self.parser.CurrentLineNumber}: {message}")
