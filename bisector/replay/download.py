"""Get the real wheel that a replay is made of."""

from contextlib import closing
from pathlib import Path

from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from bisector.index import pip_config
from bisector.index.download import Download
from bisector.index.http import Http
from bisector.index.indexes import FolderIndex, fetch_listing, local_path
from bisector.index.names import Listed
from bisector.model.build import Wheel
from bisector.model.cancel import Cancel
from bisector.model.errors import BuildGoneError, MachineError, UnreachableError, UsageError
from bisector.model.events import Listener, Note
from bisector.projects.torch.index import PYTORCH_RELEASES, PyTorchIndex
from bisector.replay.wheel import KNOWN_TO_FIT

USUAL_SIZE = 200 * 2**20
_ADVICE = f"Download the CPU wheel of torch {KNOWN_TO_FIT} yourself, and name it with --wheel."


def sources(release_index: str | None) -> list[str]:
    """Where to look, in order."""
    if release_index == "none":
        raise UsageError(f"The release index is `none`, so there is no wheel to make a replay of. {_ADVICE}")
    # PyTorch's comes first: on Linux, the package index has only the CUDA build, several times the size.
    return [release_index] if release_index else [PYTORCH_RELEASES, "pypi"]


def download_wheel(release_index: str | None, folder: Path, listen: Listener) -> Path:
    complaints = []
    with closing(Http()) as http:
        for source in sources(release_index):
            place = "the package index that pip is set up to use" if source == "pypi" else http.authorise(source)
            listen(Note(f"Downloading torch {KNOWN_TO_FIT} from {place}."))
            try:
                wheel, urls = _find(source, http)
                download = Download(wheel, folder / "torch.part", http, listen, Cancel())
                if wheel.sha256 in (download.fetch(urls), None):
                    return (folder / "torch.part").replace(folder / wheel.filename)
                complaint = "its SHA-256 is not the listed one"
            except (MachineError, BuildGoneError) as error:
                complaint = str(error).partition(". ")[0].rstrip(".")
            (folder / "torch.part").unlink(missing_ok=True)
            complaints.append(f"{place} ({complaint})")
    raise MachineError(f"torch {KNOWN_TO_FIT} could not be downloaded from {' or '.join(complaints)}. {_ADVICE}")


def _find(source: str, http: Http) -> tuple[Wheel, list[str]]:
    """The wheel, and the URLs that may serve it."""
    if source.startswith(("http://", "https://")):
        index = PyTorchIndex(source, http)
        wheel = _best(index.wheels("torch", "cpu"))
        return wheel, index.mirrors(wheel)
    wheel = _best(_as_pip_would(http) if source == "pypi" else _linked(source, http))
    return wheel, [wheel.url]


def _as_pip_would(http: Http) -> list[Listed]:
    indexes = [] if pip_config.no_index() else [pip_config.index_url(), *pip_config.extra_index_urls()]
    offers, unreachable = [], None
    for link in [*(f"{url.rstrip('/')}/torch/" for url in indexes), *pip_config.find_links()]:
        try:
            offers += _linked(link, http)
        except UnreachableError as error:
            unreachable = error
    if unreachable and not offers:
        raise unreachable
    return offers


def _linked(link: str, http: Http) -> list[Listed]:
    """The wheels in a folder, or on a page of links."""
    folder = local_path(link) or Path(link).absolute()
    if folder.is_dir() and not (folder / "index.html").exists():
        index = FolderIndex(folder, "--release-index")
        return [each for variant in index.variants(discover=False) for each in index.wheels("torch", variant)]
    return fetch_listing(http.authorise(link) if "://" in link else folder.as_uri(), http).offered


def _best(offers: list[Listed]) -> Wheel:
    """For the Python and the platform that this runs on; a CPU build if there is one."""
    supported = set(sys_tags())
    fitting = [
        each
        for each in offers
        if (each.name.project, each.name.public) == ("torch", KNOWN_TO_FIT)
        and supported & parse_wheel_filename(each.wheel.filename)[3]
    ]
    if not fitting:
        raise BuildGoneError("it lists no such wheel for this Python and platform")
    return max(fitting, key=lambda each: each.name.local == "cpu").wheel
