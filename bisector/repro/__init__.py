"""Repro files and nightly configs: read as people write them, checked, and handed on in one normal form."""

from bisector.repro.files import shipped_repros
from bisector.repro.loader import load_config, load_repro
from bisector.repro.model import Cell, GitHubTarget, Metric, Mount, Mute, NightlyConfig, Repro, Stage
from bisector.repro.values import parse_build_spec, parse_python, parse_variant

__all__ = [
    "Cell",
    "GitHubTarget",
    "Metric",
    "Mount",
    "Mute",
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
