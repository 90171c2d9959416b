import ast
import sys
from pathlib import Path

import pytest

from bisector.repro import load_repro

CHECKOUT = Path(__file__).parents[2]
REPROS = CHECKOUT / "repros"


@pytest.mark.parametrize("path", sorted(REPROS.rglob("*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_repro_loads_and_is_documented(path):
    assert load_repro(path).description
    assert f"`{path.stem}`" in (CHECKOUT / "docs/shipped-repros.md").read_text()


@pytest.mark.parametrize("path", sorted(REPROS.rglob("*.py")), ids=lambda path: path.stem)
def test_a_script_stands_alone_on_old_pythons(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 7))))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {module.partition(".")[0] for module in modules} - sys.stdlib_module_names == {"torch"}
