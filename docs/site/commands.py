"""A MkDocs hook that fills in the command line's reference from its own help."""

import subprocess
import sys

MARK = "<!-- commands -->"


def on_page_markdown(markdown, **_):
    if MARK not in markdown:
        return markdown
    typer = [sys.executable, "-m", "typer", "torchrbd.cli", "utils", "docs", "--name", "torchrbd"]
    text = subprocess.check_output(typer, text=True)
    return markdown.replace(MARK, text[text.index("\n## ") :])
