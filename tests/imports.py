"""Which of the package's files a notebook runs."""

import ast
import json
from pathlib import Path

import trusted_imagination as ti

PACKAGE = Path(ti.__file__).parent
# What these import is not run by loading a probe or reading a parameter.
LEAVES = ("probes.py", "pipeline/params.py", "pipeline/sections.py")


def code_of(notebook):
    cells = json.loads(Path(notebook).read_bytes())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def _named(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(ti.__name__):
            module = node.module.removeprefix(ti.__name__)
            yield from (module, *(f"{module}.{each.name}" for each in node.names))
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "ti":
            yield ti._HOMES[node.attr]


def imported(code):
    """The files that this code imports, and those that they import, from the package's folder."""
    found, unread = set(), [code]
    while unread:
        for name in _named(unread.pop()):
            file = name.strip(".").replace(".", "/") + ".py"
            if file not in found and (PACKAGE / file).exists():
                found.add(file)
                if file not in LEAVES:
                    unread.append((PACKAGE / file).read_text())
    return found
