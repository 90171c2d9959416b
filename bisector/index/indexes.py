"""The places that publish wheels: PyTorch's layout, the package index, a folder, or none."""

import threading
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from bisector.index import pip_config
from bisector.index.http import Http
from bisector.index.listing import read_listing
from bisector.index.names import ANY_VARIANT, Listed, parse_name
from bisector.model.build import Wheel
from bisector.model.errors import UnreachableError, UsageError
from bisector.projects.torch.history import KNOWN_VARIANTS

PYTORCH_RELEASES = "https://download.pytorch.org/whl"
_JSON_FIRST = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.5"}


def local_path(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file://") else None


class Index:
    """Publishes nothing: the setting `none`."""

    name = "none"
    hides_old_files = False

    def variants(self, *, discover: bool) -> list[str]:
        """Those that may exist. `discover` allows a large request to learn of new ones."""
        return []

    def wheels(self, project: str, variant: str, *, yanked: bool = False) -> list[Listed]:
        return []

    def unlisted(self, filename: str, variant: str) -> Listed | None:
        """Ask for a file by name. An empty variant means the index's top folder."""
        return None

    def mirrors(self, wheel: Wheel) -> list[str]:
        """URLs to try, in turn."""
        return [wheel.url]

    def dependency_source(self, variant: str) -> tuple[str, ...]:
        """A folder or index URL that may hold dependencies which the package index lacks."""
        return ()


class FolderIndex(Index):
    def __init__(self, folder: Path, flag: str) -> None:
        if not folder.is_dir():
            raise UsageError(f"{flag}: {folder} is not a folder. Give a folder of wheels, a URL, or `none`.")
        self.name = str(folder)
        self._wheels = []
        for path in sorted(folder.rglob("*.whl")):
            name = parse_name(path.name)
            if name and path.is_file():
                stat = path.stat()
                wheel = Wheel(path.name, path.as_uri(), size=stat.st_size, stamp=f"{stat.st_size}-{stat.st_mtime_ns}")
                self._wheels.append(Listed(name, wheel))

    def variants(self, *, discover: bool) -> list[str]:
        return sorted({name.variant for name, _ in self._wheels if name.project == "torch"})

    def wheels(self, project: str, variant: str, *, yanked: bool = False) -> list[Listed]:
        # The local tag of a package such as triton is a commit, and says nothing of the variant.
        variants = (variant,) if project == "torch" else (variant, ANY_VARIANT)
        found = [each for each in self._wheels if each.name.project == project and each.name.variant in variants]
        return [] if yanked else found

    def dependency_source(self, variant: str) -> tuple[str, ...]:
        return (self.name,)


class _PagedIndex(Index):
    def __init__(self, url: str, http: Http) -> None:
        self.name = self._url = http.authorise(url)
        self._http = http
        self._pages: dict[str, tuple[list[Listed], list[Listed]] | UnreachableError] = {}
        self._lock = threading.Lock()

    def _page(self, path: str, *, yanked: bool = False) -> list[Listed]:
        with self._lock:
            if path not in self._pages:
                try:
                    self._pages[path] = self._read(f"{self._url}/{path}/")
                except UnreachableError as error:
                    self._pages[path] = error
        page = self._pages[path]
        if isinstance(page, UnreachableError):
            raise page
        return page[yanked]

    def _read(self, url: str) -> tuple[list[Listed], list[Listed]]:
        if folder := local_path(url):
            file = folder / "index.html"
            page = (file.read_bytes(), url) if file.is_file() else None
        else:
            page = self._http.read(url, _JSON_FIRST)
        try:
            return read_listing(*page) if page else ([], [])
        except ValueError as error:
            raise UnreachableError(f"{url} is not an index page: {error}.") from None


class PyTorchIndex(_PagedIndex):
    hides_old_files = True

    def variants(self, *, discover: bool) -> list[str]:
        seen = {name.variant for name, _ in self._page("torch")} if discover else set()
        return sorted({*KNOWN_VARIANTS, *seen} - {ANY_VARIANT})

    def wheels(self, project: str, variant: str, *, yanked: bool = False) -> list[Listed]:
        return [each for each in self._page(f"{variant}/{project}", yanked=yanked) if each.name.project == project]

    def unlisted(self, filename: str, variant: str) -> Listed | None:
        name = parse_name(filename)
        url = "/".join(filter(None, (self._url, variant, quote(filename))))
        size = self._http.size(url) if name else None
        return Listed(name, Wheel(filename, url, size=size or None)) if name and size is not None else None

    def mirrors(self, wheel: Wheel) -> list[str]:
        # Links lead to a second host, which sometimes refuses a file that the index's own host has.
        own, linked = urlsplit(self._url), urlsplit(wheel.url)
        return list(dict.fromkeys([wheel.url, linked._replace(scheme=own.scheme, netloc=own.netloc).geturl()]))

    def dependency_source(self, variant: str) -> tuple[str, ...]:
        return (f"{self.name}/{variant}",)


class PackageIndex(_PagedIndex):
    def __init__(self, http: Http) -> None:
        super().__init__(pip_config.index_url(), http)
        self.name = "the package index"

    def variants(self, *, discover: bool) -> list[str]:
        return [ANY_VARIANT]

    def wheels(self, project: str, variant: str, *, yanked: bool = False) -> list[Listed]:
        return self._page(project, yanked=yanked) if variant == ANY_VARIANT else []


def open_index(source: str, flag: str, http: Http) -> Index:
    if source == "none":
        return Index()
    if source == "pypi":
        return PackageIndex(http)
    if source.startswith(("http://", "https://")):
        return PyTorchIndex(source, http)
    return FolderIndex(local_path(source) or Path(source), flag)


def default_release_index(http: Http, note: Callable[[str], None], preferred: str = PYTORCH_RELEASES) -> Index:
    """PyTorch's, for its small CPU wheels; the package index where that is out of reach."""
    index = PyTorchIndex(preferred, http)
    try:
        if index.wheels("torch", "cpu"):
            return index
    except UnreachableError:
        pass
    note("PyTorch's release index cannot be reached, so releases come from the package index (larger CUDA builds).")
    return PackageIndex(http)
