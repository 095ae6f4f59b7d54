"""Numbers and tables as Markdown."""

NAMES = {
    "fk": "FK",
    "jacobian": "Jacobian",
    "rnea": "RNEA",
    "crba": "CRBA",
    "aba": "ABA",
    "combined": "combined",
}
NONE = "–"


def number(value, unit=""):
    """Two or three significant digits, and every whole digit."""
    if value is None:
        return NONE
    digits = 0 if value >= 20 else 1 if value >= 1 else 2
    return f"{value:,.{digits}f}{unit}"


def times(ratio):
    return number(ratio, "×")


def scaled(value, factor):
    return number(None if value is None else value * factor)


def duration(seconds):
    return number(seconds * 1e6, " µs") if seconds < 1e-3 else number(seconds * 1e3, " ms")


def pair(texts):
    """One table cell for all dtypes."""
    texts = list(texts)
    return texts[0] if len(set(texts)) == 1 and not texts[0][0].isdigit() else " / ".join(texts)


def table(headings, rows):
    if not rows:
        return "Nothing was measured."
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)
