"""Finding and decoding a source, its XML, and the limits on its size."""

import gzip
import os

import pytest

from torchrbd.errors import ArgumentTypeError, RobotFileError
from torchrbd.io import markup, read
from torchrbd.io.source import MAX_BYTES
from torchrbd.model.description import MAX_LINKS


def test_every_kind_of_source(arm, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    path = tmp_path / "my arm.urdf"
    path.write_text(arm)
    for source in (path, str(path), "~/my arm.urdf", arm.encode(), "\ufeff" + arm, "\n " + arm):
        assert read(source) == read(arm)


@pytest.mark.parametrize(
    ("saved", "declared", "name"),
    [
        *[(each, "UTF-8", "前腕") for each in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")],
        ("utf-16-le", "UTF-16", "前腕"),
        ("utf-8", "UTF-16", "前腕"),
        ("utf-8", "no-such-encoding", "前腕"),
        ("shift_jis", "Shift_JIS", "前腕"),
        ("latin-1", "ISO-8859-1", "épaule"),
        *[(each, each, "前臂") for each in ("gbk", "big5", "euc-jp")],
        *[(each, each, "рука") for each in ("windows-1251", "koi8-r")],
        ("iso-8859-2", "ISO-8859-2", "ramię"),
        *[("cp1252", "UTF-8", each) for each in ("cœur", "muñeca", "braço", "Ø12", "hånd")],
    ],
)
def test_encodings(saved, declared, name):
    text = f'<?xml version="1.0" encoding="{declared}"?><robot><link name="{name}"/></robot>'
    assert read(text.encode(saved)).links[0].name == read(text).links[0].name == name


def test_a_stray_byte_after_a_utf8_mark(arm):
    assert read(arm.encode("utf-8-sig") + b"<!-- pes\xe9 -->") == read(arm)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<link", "<!-- ---- links ---- --><link"),
        ("<robot", "<!DOCTYPE robot><robot"),
        ("<robot", '<robot xmlns="http://www.ros.org" xmlns:xacro="x"'),
        ("</robot>", "<gazebo><![CDATA[ <!-- ]]></gazebo></robot><!-- ${end} -->\0\0"),
    ],
)
def test_xml_with_one_meaning(arm, edited, old, new):
    assert read(edited(old, new)) == read(arm)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lines_are_counted_through_comments(edited, newline):
    text = "<!--\n\n-->\n" + edited("0.05 0.03 0.31", "oops")
    with pytest.raises(RobotFileError, match="line 44, <origin> of joint 'elbow'"):
        read(text.replace("\n", newline))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "empty"),
        (b" \n", "empty"),
        ("arm8", "no such file.*'arm7'"),
        ("a\0b", "cannot be read"),
        ("x" * 5000, "cannot be read"),
        ("<sdf/>", "URDF.*MJCF"),
        ("\n<!DOCTYPE html><html><meta charset=utf-8><title>arm.urdf</title>", "saved web page"),
        (b"<!-- saved from url=(0014)about:internet -->\n<HTML lang=en><br>", "saved web page"),
        ("<robot><link></robot>", "mismatched tag"),
        ("<robot>\ud800</robot>", "not well-formed"),
        ("<!-- only this -->", "no element"),
        (gzip.compress(b"<robot/>", mtime=0), "archive"),
        ('<robot><link name="a"/><xacro:leg/></robot>', "xacro"),
        ('<robot><link name="${side}_a"/></robot>', "xacro"),
        ('<!DOCTYPE robot [<!ENTITY a "b">]><robot><link name="&a;"/></robot>', "entity"),
        ('<!DOCTYPE robot SYSTEM "none.dtd"><robot><link name="a&b;"/></robot>', "entity"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_what_is_not_a_urdf(source, words):
    with pytest.raises(RobotFileError, match=words):
        read(source)


def test_wrong_paths(arm, tmp_path):
    (tmp_path / "arm.urdf").write_text(arm)
    for name, words in [
        ("", "directory.*'arm.urdf'"),
        ("amr.urdf", "no such file.*'arm.urdf'"),
    ]:
        with pytest.raises(RobotFileError, match=words):
            read(tmp_path / name)
    with pytest.raises(ArgumentTypeError, match="not int"):
        read(3)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(RobotFileError, match="regular file"):
        read(tmp_path / "pipe")


def test_limits(tmp_path, monkeypatch):
    with (tmp_path / "huge.urdf").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(RobotFileError, match="32 MiB"):
        read(tmp_path / "huge.urdf")
    with pytest.raises(RobotFileError, match="limit of 100 levels"):
        read("<robot>" + "<a>" * 100_000)
    with pytest.raises(RobotFileError, match="limit of 10,000"):
        read("<robot>" + "<link/>" * (MAX_LINKS + 1) + "</robot>")
    with pytest.raises(RobotFileError, match="not well-formed"):
        read("<robot>" + "<!-- " * 200_000)
    monkeypatch.setattr(markup, "MAX_ELEMENTS", 1000)
    with pytest.raises(RobotFileError, match="elements than the limit"):
        read("<robot>" + "<a/>" * 1000 + "</robot>")


def test_a_long_chain_of_mimics_does_not_recurse(tree):
    rows = [
        (f"j{i}", "continuous", f"l{i - 1}", f"l{i}", f'<mimic joint="j{i + 1}"/>')
        for i in range(1, 2000)
    ]
    ends = [("j0", "fixed", "root", "l0", ""), ("j2000", "continuous", "l1999", "l2000", "")]
    assert [link.parent for link in read(tree(*rows, *ends)).links] == list(range(-1, 2001))
