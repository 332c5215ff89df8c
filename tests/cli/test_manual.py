"""The commands on the manual's page run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "command-line.md"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)


def test_manual(command):
    pytest.importorskip("matplotlib")
    exec(*blocks("python"), {})
    printed = ""
    for line in "".join(blocks("bash")).replace("\\\n", "").splitlines():
        program, *words = shlex.split(line)
        assert program == "xvarscale"
        expanded = [sorted(Path().glob(word)) if "*" in word else [word] for word in words]
        printed += command("", *(word for group in expanded for word in group))
    for shown in blocks("text"):
        assert shown.splitlines()[0] in printed
