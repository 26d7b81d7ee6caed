"""Imports point one way."""

import ast
from pathlib import Path

import distspace

LAYERS = [
    {"support"},
    {"losses", "basis"},
    {"solver"},
    {"models"},
    {"mixture", "bootstrap", "persistence"},
    {"fitting", "predictive"},
    {"tables", "stacking", "mixing"},
    {"plots", "api"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def test_no_module_imports_from_a_layer_above():
    root, upward = Path(distspace.__file__).parent, []
    for path in root.rglob("*.py"):
        own = HEIGHT[path.relative_to(root).parts[0].removesuffix(".py")]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            module = (node.module or "") if isinstance(node, ast.ImportFrom) else ""
            if module.startswith("distspace.") and HEIGHT[module.split(".")[1]] > own:
                upward.append((path.name, node.module))
    assert upward == []
