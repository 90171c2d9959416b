"""Repro files and nightly configs: read as people write them, checked, and handed on in one normal form."""

from bisector.repro.build_spec import parse_build_spec
from bisector.repro.config import load_config
from bisector.repro.loader import load_repro
from bisector.repro.model import Cell, GitHubTarget, Metric, Mount, NightlyConfig, Repro, Stage
from bisector.repro.scalars import parse_python, parse_variant
from bisector.repro.sources import shipped_repros

__all__ = [
    "Cell",
    "GitHubTarget",
    "Metric",
    "Mount",
    "NightlyConfig",
    "Repro",
    "Stage",
    "load_config",
    "load_repro",
    "parse_build_spec",
    "parse_python",
    "parse_variant",
    "shipped_repros",
]
