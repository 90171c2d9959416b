"""The path of a wheel, where the name of a build may stand."""

import re
from pathlib import Path

from bisector.model.build import BuildSpec
from bisector.repro.files import anchored, exists, suggestion
from bisector.repro.values import bare, parse_build_spec, quoted


def find_wheel(written: str, base: Path) -> BuildSpec | None:
    """None for any other name. A wheel's bare name with no such file stands for the published build."""
    written = bare(written)
    if not written.endswith(".whl") or "://" in written:
        return None
    path = anchored(written, base)
    if not exists(path):
        if "/" not in written:
            return None
        raise ValueError(f"{quoted(written)} does not exist. Paths start at {base}.{suggestion(path)}")
    version = path.name.partition("-")[2].partition("-")[0]
    date = parse_build_spec(version).date if re.fullmatch(r"\d+(\.\d+){1,2}\.dev\d{8}(\+.*)?", version) else None
    return BuildSpec(date=date, version=version.partition("+")[0] or path.name, file=path)
