"""Read an index page, as HTML or JSON, into wheels. Anything that is not a plain wheel is passed over."""

import html
import json
import re
from collections.abc import Iterator
from urllib.parse import unquote, urljoin

from bisector.index.names import Listed, parse_name
from bisector.model.build import Wheel

# A pattern and not an HTML parser: PyTorch's largest page has tens of thousands of links.
_ANCHOR = re.compile(r"<[aA]\s([^<>]*(?:>=[^<>]*)*)>")
_VALUE = r"""\s*=\s*["']?([^"'\s]*)"""
_HREF = re.compile("(?i:href)" + _VALUE)
_METADATA = re.compile("-metadata" + _VALUE)  # data-core-metadata, or the older data-dist-info-metadata
_UPLOAD_TIME = re.compile("data-upload-time" + _VALUE)
_SHA256 = re.compile(r"[0-9a-f]{64}")


def read_listing(page: bytes, page_url: str) -> tuple[list[Listed], list[Listed]]:
    """The page's wheels, and apart from them the yanked ones. Raises ValueError for a malformed JSON page."""
    text = page.decode(errors="replace")
    entries = _json_entries(text, page_url) if text.lstrip().startswith("{") else _html_entries(text, page_url)
    # A page on the network must not point at files of this machine.
    schemes = ("http://", "https://", "file://") if page_url.startswith("file://") else ("http://", "https://")
    offered: list[Listed] = []
    yanked: list[Listed] = []
    for wheel, is_yanked in entries:
        name = parse_name(wheel.filename)
        if name and wheel.url.startswith(schemes):
            (yanked if is_yanked else offered).append(Listed(name, wheel))
    return offered, yanked


def _html_entries(text: str, page_url: str) -> Iterator[tuple[Wheel, bool]]:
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
        metadata = _value(_METADATA, attributes)
        wheel = Wheel(
            filename=unquote(file.replace("%2B", "+")),
            url=folders[folder] + file.replace("+", "%2B") + mark + query,  # a literal plus is refused
            sha256=_sha256(fragment.removeprefix("sha256=")),
            stamp=metadata[7:23] + _value(_UPLOAD_TIME, attributes),
            has_metadata=bool(metadata),
        )
        yield wheel, "data-yanked" in attributes


def _json_entries(text: str, page_url: str) -> Iterator[tuple[Wheel, bool]]:
    try:
        for file in json.loads(text)["files"]:
            wheel = Wheel(
                filename=str(file["filename"]),
                url=_joined(page_url, file["url"]).partition("#")[0],
                sha256=_sha256(file.get("hashes", {}).get("sha256", "")),
                size=int(file["size"]) if file.get("size") else None,
                has_metadata=bool(file.get("core-metadata") or file.get("dist-info-metadata")),
            )
            yield wheel, bool(file.get("yanked"))
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"unexpected JSON ({error!r})") from None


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
