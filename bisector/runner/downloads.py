"""The one folder that outlasts a run: what Hugging Face's libraries and torch.hub download.

Only those two are pointed at it. Compiled kernels, extensions and processed data sets stay below the run's own HOME and
TMPDIR, because what one build made must never be used by another.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path

from bisector.repro import Repro

_HUB_CACHES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE")  # older libraries read the second
# They say how this machine reaches the hub.
_HUB_SETTINGS = ("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")


@dataclass(frozen=True)
class Downloads:
    writable: tuple[Path, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def aliases(self) -> dict[str, str]:
        return {str(folder): "/downloads" for folder in self.writable}


def downloads_for(repro: Repro, folder: Path, *, online: bool) -> Downloads:
    """A stranger's repro shares nothing: it could leave a pickle for the next one to load."""
    # Without the network, the hub's client would retry for minutes before it looks in its cache.
    variables = {name: os.environ[name] for name in _HUB_SETTINGS if name in os.environ} if online else {}
    variables |= {} if online else {"HF_HUB_OFFLINE": "1"}
    if repro.untrusted:
        return Downloads(variables=variables)
    folder.mkdir(parents=True, exist_ok=True)
    if not {"HF_HOME", *_HUB_CACHES} & {*repro.env, *(name for stage in repro.stages for name in stage.env)}:
        variables |= dict.fromkeys(_HUB_CACHES, str(folder / "huggingface"))
    return Downloads((folder,), variables | {"TORCH_HOME": str(folder / "torch")})
