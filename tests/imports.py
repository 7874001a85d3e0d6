"""Which of the package's files a notebook runs."""

import ast
import json
from pathlib import Path

import trusted_imagination as ti
from trusted_imagination.pipeline.project import declared

PACKAGE = Path(ti.__file__).parent
# What these import is not run by loading a probe or reading a parameter.
LEAVES = ("probes.py", "pipeline/")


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
                if not file.startswith(LEAVES):
                    unread.append((PACKAGE / file).read_text())
    return found


def parameters_read(notebook, role=None):
    """The keys of params.yaml that a notebook uses, as narrowly as its code shows."""
    tree = ast.parse(code_of(notebook))
    names = set(declared(Path(notebook))) - {"role", "output"}
    keys = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and getattr(node.value, "id", None) in names:
            key = role if ast.unparse(node.slice) == "role" else getattr(node.slice, "value", None)
            if isinstance(key, str):
                keys[node.value] = f"{node.value.id}.{key}"
    used = {
        keys.get(node, node.id)
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and node.id in names and isinstance(node.ctx, ast.Load)
    }
    if "project.rows" in code_of(notebook) and "measure" not in str(notebook):
        used.add("victims")
    return sorted(key for key in used if "." not in key or key.partition(".")[0] not in used)
