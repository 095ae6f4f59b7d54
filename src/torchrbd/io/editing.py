"""Change parts of an XML text, and leave every other character as it is."""

import re
from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape, quoteattr

from torchrbd.io.markup import Element

_MARKUP = re.compile(
    r"<!\[CDATA\[.*?\]\]>|<!--.*?-->|<\?.*?\?>|<![^>]*>"
    r"""|(?P<end></[^>]*>)|(?P<start><[^>"']*(?:(?:"[^"]*"|'[^']*')[^>"']*)*>)""",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""\s([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")
_STEP = "  "


def empty_element(tag: str, attributes: Mapping[str, str]) -> str:
    return f"<{tag}{_spelt(attributes)}/>"


def nested(start: str, children: Sequence[str], end: str) -> list[str]:
    """The lines of an element with children."""
    return [start, *(_STEP + line for line in children), end]


class Editor:
    """Collects changes to `text`, of which `root` is the parsed form."""

    def __init__(self, text: str, root: Element) -> None:
        self._text = text
        self._newline = next((end for end in ("\r\n", "\n", "\r") if end in text), "\n")
        self._edits: list[tuple[int, int, str]] = []
        self._added: dict[Element, list[str]] = {}
        # Where each element's start tag and end tag lie. An empty element has no end tag.
        self._starts: dict[Element, tuple[int, int]] = {}
        self._ends: dict[Element, int] = {}
        elements, unclosed = root.walk(), []
        for found in _MARKUP.finditer(text):
            if found["start"]:
                self._starts[element := next(elements)] = found.span()
                if not found[0].endswith("/>"):
                    unclosed.append(element)
            elif found["end"]:
                self._ends[unclosed.pop()] = found.start()

    def set(self, element: Element, attributes: Mapping[str, str]) -> None:
        """Give attributes values, adding those that are absent."""
        start, stop = self._starts[element]
        absent, last = dict(attributes), start + len(f"<{element.tag}")
        for found in _ATTRIBUTE.finditer(self._text, start, stop):
            last = found.end()
            if found[1] in absent:
                value = escape(absent.pop(found[1]), {'"': "&quot;", "'": "&apos;"})
                self._edits.append((found.start(2) + 1, last - 1, value))
        self._edits.append((last, last, _spelt(absent)))

    def append(self, parent: Element, lines: Sequence[str]) -> None:
        """Add lines after the last child of `parent`."""
        self._added.setdefault(parent, []).extend(lines)

    def replace(self, element: Element, lines: Sequence[str]) -> None:
        """Put lines in the place of an element. With none, its own lines go too."""
        start, stop = self._starts[element]
        if element in self._ends:
            stop = self._text.index(">", self._ends[element]) + 1
        while not lines and self._text[start - 1].isspace():
            start -= 1
        self._edits.append((start, stop, (self._newline + self._indent(element)).join(lines)))

    def result(self) -> str:
        edits = [*self._edits, *(self._insertion(*added) for added in self._added.items())]
        parts, done = [], 0
        for start, stop, text in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self._text[done:start], text]
            done = stop
        return "".join([*parts, self._text[done:]])

    def _insertion(self, parent: Element, lines: list[str]) -> tuple[int, int, str]:
        stop, outer = self._starts[parent][1], self._indent(parent)
        inner = self._indent(parent.children[-1]) if parent.children else outer + _STEP
        text = "".join(self._newline + inner + line for line in lines)
        if parent not in self._ends:
            return stop - 2, stop, f">{text}{self._newline}{outer}</{parent.tag}>"
        at = self._ends[parent]
        while self._text[at - 1].isspace():
            at -= 1
        return at, at, text

    def _indent(self, element: Element) -> str:
        start = stop = self._starts[element][0]
        while start and self._text[start - 1] in " \t":
            start -= 1
        return self._text[start:stop]


def _spelt(attributes: Mapping[str, str]) -> str:
    return "".join(f" {name}={quoteattr(value)}" for name, value in attributes.items())
