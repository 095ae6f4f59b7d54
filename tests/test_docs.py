"""The manual is true: its code runs, its messages and limits are real, its reference is whole."""

import html
import importlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import warnings

import pytest
import torch
import typer.main

import torchrbd as rbd
from torchrbd import robots
from torchrbd.cli import app

from support.robots import ROOT

DOCS, PACKAGE = ROOT / "docs", ROOT / "src" / "torchrbd"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
# Every other package with an `__all__` is public, so a new one needs a page in the reference.
INTERNAL = ("torchrbd.algorithms", "torchrbd.compiler", "torchrbd.ik", "torchrbd.io")


def code_of(page):
    """The page's code, on the lines where the page has it."""
    lines, inside = [], False
    for line in page.read_text().splitlines():
        inside = inside and line != "```"
        lines.append(line if inside else "")
        inside = inside or line == "```python"
    return "\n".join(lines)


def rows_below(page, heading):
    """The cells of the tables whose first column has `heading`."""
    tables = re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", (DOCS / page).read_text(), re.M)
    return [row.strip("| ").split(" | ") for row in "".join(tables).splitlines()]


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p).strip()], ids=lambda p: p.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / f"{page.name}.py").write_text(code_of(page))
    assert "torchrbd" in script.read_text()
    runpy.run_path(str(script), run_name="__main__")


def test_the_readme_links_to_every_page_and_to_nothing_missing():
    readme = PAGES[0].read_text()
    targets = {ROOT / path for path in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", readme)}
    assert [path for path in targets if not path.exists()] == []
    assert set(PAGES[1:]) - targets <= {DOCS / "index.md"}


def test_the_files_that_the_pages_name_exist():
    text = "".join(page.read_text() for page in PAGES)
    paths = set(re.findall(r"[` ]((?:examples|benchmarks)/[\w/]+\.py)", text))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_walk_through_adds_an_algorithm(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    for folder in ("src", "tests/support"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=ignored)
    for file in ("pyproject.toml", "tests/conftest.py"):
        shutil.copy(ROOT / file, tmp_path / file)
    page = (DOCS / "architecture.md").read_text()
    for path, code in re.findall(r'```py title="(.+?)"\n(.*?)```', page, re.DOTALL):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        with (tmp_path / path).open("a") as file:
            file.write(f"\n\n{code}")

    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "src")},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "4 passed" in run.stdout


def constant(name, files="*.py"):
    """A constant, from the one of those files of the package that defines it."""
    (path,) = (p for p in PACKAGE.rglob(files) if re.search(rf"\b{name} = ", p.read_text()))
    return getattr(importlib.import_module(module_name(path.with_suffix(""))), name)


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).parts)


def test_the_stated_sizes_are_those_of_the_code():
    expected = {
        "operations per sample": constant("MAX_OPERATIONS"),
        "the same in a GPU": constant("MAX_GPU_OPERATIONS"),
        "the same in a fused": constant("MAX_FUSED_OPERATIONS"),
        "steps of a": constant("MAX_LENGTH"),
        "entries of a tensor": constant("MAX_ENTRIES", "memory.py"),
        "tensors in one GPU kernel": constant("_MAX_TENSORS"),
        "unknowns of a solve": constant("MAX_SOLVE"),
        "values searched": constant("MAX_VALUES"),
        "stack of an exported": constant("MAX_STACK_BYTES"),
        "numbers frozen": constant("MAX_FROZEN_NUMBERS"),
        "a robot's file": constant("MAX_BYTES", "io/source.py"),
        "links of a robot": constant("MAX_LINKS"),
        "XML elements": constant("MAX_ELEMENTS"),
        "XML nesting": constant("MAX_DEPTH"),
        "size of a number": constant("MAX_MAGNITUDE"),
        "obstacles in one": constant("MAX_OBSTACLES"),
        "arguments of a `World`": constant("MAX_GROUPS"),
        "entries of a height field": constant("MAX_ENTRIES", "fields.py"),
        "steps of one": constant("MAX_CHECKS"),
        "`iterations`": constant("MAX_ITERATIONS", "ik/*.py"),
        "`restarts`": constant("MAX_RESTARTS"),
        "steps of `close_loops`": constant("MAX_CLOSING_STEPS"),
        "`nv` of `sim.load`": constant("MAX_COLUMNS", "sim/*.py"),
        "pairs of geoms": constant("MAX_PAIRS", "sim/*.py"),
        "`max_contacts`": constant("_MOST_CONTACTS"),
        "`steps` of one": constant("MAX_STEPS", "sim/*.py"),
        "links in one fit": constant("MAX_FITTED_LINKS"),
        "fewest samples": constant("MIN_SAMPLES"),
        "numbers in a log": constant("MAX_CELLS"),
        "characters in a log's row": constant("MAX_LINE"),
        "poses in one": constant("MAX_POSES"),
        "harmonics of": constant("MAX_HARMONICS"),
        "rows that `excite`": constant("MAX_ROWS", "excite.py"),
        "title rows": constant("MAX_TITLE_ROWS"),
        "one result of": constant("MAX_RESULT_BYTES"),
        "`nv` that": constant("_LARGEST_NV"),
        "the kernel cache": constant("MAX_BYTES", "cache.py"),
    }
    stated = {}
    for what, limit, _ in rows_below("limits.md", "what"):
        (key,) = (key for key in expected if what.startswith(key))
        number, _, unit = limit.replace(",", "").partition(" ")
        stated[key] = float(number) * {"": 1, "MiB": 2**20, "GiB": 2**30}[unit]
    assert stated == expected


def mistakes():
    """The mistakes that the troubleshooting page describes, in its order."""
    arm, dog = rbd.load("arm7"), rbd.load("spined_quadruped")
    q, v, dog_q = arm.sample(8), torch.zeros(8, 7), dog.sample(8)
    fleet = arm.replace(mass=arm.mass.repeat(8, 1))
    hinge = (
        '<robot name="r"><link name="a"/><link name="b">{}</link><joint name="j" type="continuous">'
        '<parent link="a"/><child link="b"/>{}</joint></robot>'
    ).format
    impossible = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="3"/></inertial>'
    scaled = rbd.fuse(lambda q, gain: q * gain, in_dims=(0, None))

    def without_mujoco():
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "mujoco", None)
            rbd.load("<mujoco/>")

    def edit_in_place():
        model = rbd.load("arm7")
        model.mass[1] = 2
        rbd.crba(model, q)

    return [
        lambda: rbd.load("go2.urdf"),
        without_mujoco,
        lambda: rbd.load(hinge("", '<origin xyz="0 0 ${h}"/>')),
        lambda: rbd.load(hinge(impossible, "")),
        lambda: rbd.load("arm7", convention="isaaclab3"),
        lambda: rbd.crba(rbd.load(robots.path("spined_quadruped")), dog_q),
        lambda: rbd.bias_forces(dog, dog_q, dog_q),
        lambda: rbd.rnea(arm, q, v.double(), v),
        lambda: rbd.crba(arm, q.half()),
        lambda: rbd.rnea(arm, q, v.to("meta"), v),
        lambda: rbd.gravity_torque(fleet, arm.sample(8, 50)),
        lambda: rbd.jacobian(arm, q, "Tool0"),
        lambda: rbd.aba(rbd.load(hinge("", "")), *torch.zeros(3, 1)),
        edit_in_place,
        lambda: rbd.crba(arm, q.clone().requires_grad_(), out=torch.empty(8, 7, 7)),
        lambda: rbd.fuse(lambda q: q if q[0] > 0 else -q)(q),
        lambda: rbd.fuse(lambda q: rbd.crba(fleet, q))(q),
        lambda: [scaled(q, float(gain)) for gain in range(17)],
        lambda: rbd.fuse(lambda x: x @ x)(torch.rand(2, 50, 50)),
        lambda: rbd.crba(arm, q.to("meta")),
    ]


@rbd.backend("fused")
def test_the_quoted_messages_are_the_real_ones():
    rows = rows_below("troubleshooting.md", "message")
    for (quote, _), mistake in zip(rows, mistakes(), strict=True):
        pattern = ".*".join(map(re.escape, quote.strip("`").split("…")))
        with warnings.catch_warnings(), pytest.raises((rbd.Error, UserWarning)) as caught:
            warnings.simplefilter("error", UserWarning)
            mistake()
        assert re.fullmatch(pattern, str(caught.value), re.DOTALL), str(caught.value)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The text of each built page, by its path."""
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    run = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return {p.relative_to(folder).as_posix(): p.read_text() for p in folder.rglob("*.html")}


def public_names():
    for path in PACKAGE.rglob("__init__.py"):
        if "__all__" in path.read_text() and not module_name(path.parent).startswith(INTERNAL):
            module = importlib.import_module(module_name(path.parent))
            yield from (f"{module.__name__}.{name}" for name in module.__all__)
    for kind in (rbd.Model, rbd.State):
        yield from (f"torchrbd.{kind.__name__}.{name}" for name in vars(kind) if name[0] != "_")


def test_the_built_site(site):
    """One test, so that parallel workers build the site once."""
    headings = set(re.findall(r'<h\d id="(torchrbd\.[\w.]+)"', "".join(site.values())))
    assert set(public_names()) - headings == set()
    assert "rotor inertia" in site["reference/torchrbd.html"]  # needs docs/site/properties.py

    sections = html.unescape(site["reference/commands.html"]).split('<h2 id="torchrbd-')[1:]
    described = {section.partition('"')[0]: section for section in sections}
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for option in command.params for flag in option.opts + option.secondary_opts]
        assert [flag for flag in flags if flag not in described[name]] == []

    remote = r'<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)="(?:https?:)?//[^"]*'
    assert re.findall(remote, "".join(site.values())) == []
