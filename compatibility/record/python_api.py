"""Writes the snapshot of a release's Python API: its modules, without docstrings or
function bodies.

Usage: python -m record.python_api CHECKOUT SNAPSHOT_FOLDER
"""

import ast
import sys
from pathlib import Path

# The modules that export a public name, and the private modules in which those names
# are defined.
MODULES = [
    "hookwire/__init__.py",
    "hookwire/_answer.py",
    "hookwire/_event.py",
    "hookwire/_gateway.py",
    "hookwire/_native.pyi",
    "hookwire/_plugin.py",
    "hookwire_hermes/__init__.py",
]


class KeepSignatures(ast.NodeTransformer):
    """Removes docstrings, private functions and the bodies of all other functions."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef | None:
        if node.name.startswith("_") and not node.name.endswith("__"):
            return None
        node.body = [ast.Expr(ast.Constant(...))]
        return node

    def visit_Expr(self, node: ast.Expr) -> None:
        return None


def main() -> None:
    packages = Path(sys.argv[1]) / "sdk-python" / "python"
    snapshot = Path(sys.argv[2])
    for module in MODULES:
        signatures = KeepSignatures().visit(ast.parse((packages / module).read_text()))
        stub = (snapshot / module).with_suffix(".pyi")
        stub.parent.mkdir(parents=True, exist_ok=True)
        stub.write_text(ast.unparse(signatures) + "\n")


if __name__ == "__main__":
    main()
