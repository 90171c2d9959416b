"""The places that publish wheels, and their pages: the package index, a folder, or none."""

import datetime as dt
import html
import json
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import url2pathname

from bisector.index import pip_config
from bisector.index.http import Http
from bisector.index.names import ANY_VARIANT, Listed, parse_name
from bisector.model.build import Wheel
from bisector.model.errors import UnreachableError, UsageError

_JSON_FIRST = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.5"}
# A pattern and not pypi-simple's parsers, which need seconds for the 60,000 links of PyTorch's largest page.
_ANCHOR = re.compile(r"<[aA]\s([^<>]*(?:>=[^<>]*)*)>")
_VALUE = r"""\s*=\s*["']?([^"'\s]*)"""
_HREF = re.compile("(?i:href)" + _VALUE)
_METADATA = re.compile("-metadata" + _VALUE)  # data-core-metadata, or the older data-dist-info-metadata
_UPLOAD_TIME = re.compile("data-upload-time" + _VALUE)
_SDIST = re.compile(rb"-(\d{1,9}(?:\.\d{1,9}){0,5}(?:\.post\d{1,9})?)\.(?:tar\.gz|zip)\b")
_SHA256 = re.compile(r"[0-9a-f]{64}")


def local_path(url: str) -> Path | None:
    return Path(url2pathname(urlsplit(url).path)) if url.startswith("file://") else None


class Listing(NamedTuple):
    offered: list[Listed]
    yanked: list[Listed]
    trouble: str | None = None  # why nothing is offered
    sdists: frozenset[str] = frozenset()  # the releases that have a source archive


_Entry = tuple[Wheel, bool, dt.datetime | None]  # the file, whether it is yanked, and when it was uploaded


def fetch_listing(url: str, http: Http) -> Listing:
    """A refusal gives an empty listing and no error, because PyTorch's index refuses the pages that it lacks."""
    if path := local_path(url):
        file = path / "index.html" if path.is_dir() else path
        if not file.is_file():
            return Listing([], [], f"{file} does not exist")
        page, page_url = file.read_bytes(), f"{url.rstrip('/')}/" if path.is_dir() else url
    else:
        response = http.get(url, _JSON_FIRST)
        if not response.ok:
            return Listing([], [], f"it answered HTTP {response.status_code}")
        page, page_url = response.content, response.url
    try:
        offered, yanked = read_listing(page, page_url)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UnreachableError(f"{url} is not an index page: its JSON is not a list of files.") from None
    trouble = "every wheel on its page is yanked" if yanked else "its page lists no wheel, as a login page would"
    return Listing(offered, yanked, None if offered else trouble, frozenset(map(bytes.decode, _SDIST.findall(page))))


def read_listing(page: bytes, page_url: str) -> tuple[list[Listed], list[Listed]]:
    """The wheels on an HTML or JSON page, and apart from them the yanked ones. Anything else is passed over."""
    text = page.decode("utf-8-sig", errors="replace")
    entries = _json_entries(text, page_url) if text.lstrip().startswith("{") else _html_entries(text, page_url)
    # A page on the network must not point at files of this machine.
    schemes = ("http://", "https://", "file://") if page_url.startswith("file://") else ("http://", "https://")
    offered: list[Listed] = []
    yanked: list[Listed] = []
    for wheel, is_yanked, uploaded in entries:
        name = parse_name(wheel.filename)
        if name and wheel.url.startswith(schemes):
            if uploaded and not uploaded.tzinfo:
                uploaded = uploaded.replace(tzinfo=dt.UTC)
            (yanked if is_yanked else offered).append(Listed(name, wheel, uploaded))
    return offered, yanked


def _html_entries(text: str, page_url: str) -> Iterator[_Entry]:
    folders: dict[str, str] = {}
    for anchor in _ANCHOR.finditer(text):
        attributes = anchor[1]
        target, _, fragment = html.unescape(_value(_HREF, attributes)).partition("#")
        path, mark, query = target.partition("?")
        folder, slash, file = path.rpartition("/")
        if not file.endswith(".whl"):
            continue
        if folder not in folders:
            folders[folder] = _joined(page_url, folder + slash or "./")
        metadata, uploaded = _value(_METADATA, attributes), _value(_UPLOAD_TIME, attributes)
        wheel = Wheel(
            filename=unquote(file.replace("%2B", "+")),
            url=folders[folder] + file.replace("+", "%2B") + mark + query,  # a literal plus is refused
            sha256=_sha256(fragment.removeprefix("sha256=")),
            stamp=metadata[7:23] + uploaded,
            has_metadata=bool(metadata),
        )
        yield wheel, "data-yanked" in attributes, _time(uploaded)


def _json_entries(text: str, page_url: str) -> Iterator[_Entry]:
    from pypi_simple import DistributionPackage  # slow to import, and PyTorch's index serves no JSON

    for entry in json.loads(text)["files"]:
        file = DistributionPackage.from_json_data({"hashes": {}, **entry})
        wheel = Wheel(
            filename=file.filename,
            url=_joined(page_url, file.url).partition("#")[0],
            sha256=_sha256(file.digests.get("sha256", "")),
            size=file.size or None,
            has_metadata=bool(file.has_metadata or entry.get("dist-info-metadata")),
        )
        yield wheel, file.is_yanked, file.upload_time


def _time(text: str) -> dt.datetime | None:
    try:
        return dt.datetime.fromisoformat(text)
    except ValueError:
        return None


def _value(pattern: re.Pattern[str], attributes: str) -> str:
    match = pattern.search(attributes)
    return match[1] if match else ""


def _joined(page_url: str, link: str) -> str:
    try:
        return urljoin(page_url, link)
    except ValueError:
        return ""


def _sha256(text: str) -> str | None:
    return text if _SHA256.fullmatch(text) else None


class Index:
    """Publishes nothing: the setting `none`."""

    name = "none"
    hides_old_files = False

    def variants(self, *, discover: bool) -> list[str]:
        """Those that may exist. `discover` allows a large request to learn of new ones."""
        return []

    def covering_variants(self) -> list[str]:
        """Enough of them to see every version. PyTorch's index has a page for each, and a CPU wheel of all."""
        return ["cpu"] if self.hides_old_files else self.variants(discover=False)

    def wheels(self, project: str, variant: str, *, yanked: bool = False) -> list[Listed]:
        return []

    def sdists(self, project: str) -> frozenset[str]:
        """The releases that have a source archive."""
        return frozenset()

    def listing_trouble(self, project: str, variant: str) -> str | None:
        """A clause that says why `wheels` gives nothing, or None if it gives some. It raises no network error."""
        try:
            return None if self.wheels(project, variant) else self._why_empty(project, variant)
        except UnreachableError as error:
            return str(error).partition(". ")[0].rstrip(".")

    def _why_empty(self, project: str, variant: str) -> str:
        return "it is set to `none`"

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
    def __init__(self, folder: Path, flag: str, package: str = "torch") -> None:
        """`package` is the one whose builds are searched here."""
        if not folder.is_dir():
            raise UsageError(f"{flag}: {folder} is not a folder. Give a folder of wheels, a URL, or `none`.")
        self.name = str(folder)
        self._package = package
        self._wheels = []
        for path in sorted(folder.rglob("*.whl")):
            name = parse_name(path.name)
            if name and path.is_file():
                stat = path.stat()
                wheel = Wheel(path.name, path.as_uri(), size=stat.st_size, stamp=f"{stat.st_size}-{stat.st_mtime_ns}")
                self._wheels.append(Listed(name, wheel))

    def variants(self, *, discover: bool) -> list[str]:
        return sorted({each.name.variant for each in self._wheels if each.name.project == self._package})

    def wheels(self, project: str, variant: str, *, yanked: bool = False) -> list[Listed]:
        # The local tag of a package such as triton is a commit, and says nothing of the variant.
        variants = (variant,) if project == self._package else (variant, ANY_VARIANT)
        found = [each for each in self._wheels if each.name.project == project and each.name.variant in variants]
        return [] if yanked else found

    def _why_empty(self, project: str, variant: str) -> str:
        return f"its folder holds no {variant} wheel of {project}"

    def dependency_source(self, variant: str) -> tuple[str, ...]:
        return (self.name,)


class PagedIndex(Index):
    def __init__(self, url: str, http: Http) -> None:
        self.name = self._url = http.authorise(url)
        self._http = http
        self._pages: dict[str, Listing | UnreachableError] = {}
        self._lock = threading.Lock()

    def _page(self, path: str) -> Listing:
        with self._lock:
            if path not in self._pages:
                try:
                    self._pages[path] = fetch_listing(f"{self._url}/{path}/", self._http)
                except UnreachableError as error:
                    self._pages[path] = error
        page = self._pages[path]
        if isinstance(page, UnreachableError):
            raise page
        return page


class PackageIndex(PagedIndex):
    def __init__(self, http: Http) -> None:
        super().__init__(pip_config.index_url(), http)
        self.name = "the package index"

    def variants(self, *, discover: bool) -> list[str]:
        return [ANY_VARIANT]

    def wheels(self, project: str, variant: str, *, yanked: bool = False) -> list[Listed]:
        page = self._page(project) if variant == ANY_VARIANT else Listing([], [])
        return page.yanked if yanked else page.offered

    def sdists(self, project: str) -> frozenset[str]:
        return self._page(project).sdists

    def _why_empty(self, project: str, variant: str) -> str:
        return (variant == ANY_VARIANT and self._page(project).trouble) or f"it has no {variant} builds"
