"""Settings of the machine: from the flag, then the variable, then the user's config file."""

import difflib
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from bisector.model.errors import UsageError
from bisector.model.slurm import SlurmOptions
from bisector.model.units import parse_size

APP = "torch-bisector"
NAMES = ("home", "nightly_index", "release_index", "pytorch_repo", "runtime", "image", "cache_size")
RUNTIMES = ("auto", "docker", "apptainer", "local")


@dataclass(frozen=True)
class Settings:
    cache_dir: Path
    state_dir: Path
    nightly_index: str = "https://download.pytorch.org/whl/nightly"
    release_index: str | None = None  # None: PyTorch's, then the package index
    pytorch_repo: str = "https://github.com/pytorch/pytorch"
    runtime: str = "auto"
    image: str | None = None
    cache_size: int = 40 * 2**30
    slurm: SlurmOptions | None = None  # set when runs go to Slurm

    @property
    def database(self) -> Path:
        return self.state_dir / "bisect.sqlite"

    def run_dir(self, run_id: str) -> Path:
        return self.state_dir / "runs" / run_id


def config_file() -> Path:
    return platformdirs.user_config_path(APP) / "config.toml"


def load_settings(**flags: str | Path | None) -> Settings:
    """Combine the given flags, named as in `NAMES`, with the variables and the config file."""
    from_file = _read_config(config_file())
    given = {name: flags.get(name) or os.environ.get(f"BISECT_{name.upper()}") or from_file.get(name) for name in NAMES}
    values = {name: str(value) for name, value in given.items() if value}
    runtime = values.get("runtime", Settings.runtime)
    if runtime not in RUNTIMES:
        raise UsageError(f"The runtime {runtime!r} is unknown. Set --runtime to one of: {', '.join(RUNTIMES)}.")
    try:
        cache_size = parse_size(values["cache_size"]) if "cache_size" in values else Settings.cache_size
    except ValueError as error:
        raise UsageError(f"--cache-size: {error}") from None
    home = Path(values["home"]).expanduser().resolve() if "home" in values else None
    return Settings(
        cache_dir=home / "cache" if home else platformdirs.user_cache_path(APP).resolve(),
        state_dir=home or platformdirs.user_data_path(APP).resolve(),
        nightly_index=_source(values.get("nightly_index", Settings.nightly_index)),
        release_index=_source(values["release_index"]) if "release_index" in values else None,
        pytorch_repo=_source(values.get("pytorch_repo", Settings.pytorch_repo)),
        runtime=runtime,
        image=_image(values["image"]) if "image" in values else None,
        cache_size=cache_size,
    )


def _source(value: str) -> str:
    """A keyword or URL as it is; a folder as an absolute path."""
    if value.lower() in ("none", "pypi"):
        return value.lower()
    if "://" in value or value.startswith("git@"):
        return value.rstrip("/")
    return str(Path(value).expanduser().resolve())


def _image(value: str) -> str:
    """A registry's image as it is named; a file or folder for Apptainer as an absolute path."""
    is_path = value.startswith(("/", ".", "~")) or ("://" not in value and value.endswith((".sif", "/")))
    return str(Path(value).expanduser().absolute()) if is_path else value


def _read_config(path: Path) -> dict[str, object]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}. Fix or remove the file.") from None
    values = {key.replace("-", "_"): value for key, value in table.items()}
    for key in values:
        if key not in NAMES:
            nearest = difflib.get_close_matches(key, NAMES, n=1, cutoff=0)[0]
            raise UsageError(f"{path}: unknown setting {key!r}. Did you mean {nearest!r}?")
    return values
