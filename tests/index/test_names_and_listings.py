import datetime as dt
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisector.index.catalog import Releases, Target
from bisector.index.http import Http
from bisector.index.indexes import PackageIndex, read_listing
from bisector.index.names import parse_name
from bisector.machine import Platform
from bisector.projects.torch.index import PyTorchIndex, default_release_index
from bisector.projects.torch.nightlies import MOST_GUESSES, guess_names

LINUX = Platform("linux", "x86_64", (2, 36))
OLD_LINUX = Platform("linux", "x86_64", (2, 17))
ARM = Platform("linux", "aarch64", (2, 36))
MAC = Platform("darwin", "arm64", (13, 0))
PAGE = "https://index.test/whl/nightly/cpu/torch/"


@pytest.mark.parametrize(
    ("tags", "python", "platform", "fits"),
    [
        ("cp311-cp311-manylinux_2_28_x86_64", "3.11", LINUX, True),
        ("cp311-cp311-manylinux_2_28_x86_64", "3.11", OLD_LINUX, False),
        ("cp311-cp311-manylinux_2_28_x86_64", "3.10", LINUX, False),
        ("cp311-cp311-linux_x86_64", "3.11", ARM, False),
        ("cp37-cp37m-manylinux1_x86_64", "3.7", OLD_LINUX, True),
        ("cp313-cp313t-linux_x86_64", "3.13", LINUX, False),
        ("cp314-cp314-manylinux_2_27_x86_64.manylinux_2_28_x86_64", "3.14", LINUX, True),
        ("cp310-abi3-manylinux2014_aarch64", "3.12", ARM, True),
        ("cp310-none-macosx_11_0_arm64", "3.10", MAC, True),
        ("cp310-none-macosx_14_0_arm64", "3.10", MAC, False),
        ("cp310-cp310-win_amd64", "3.10", LINUX, False),
    ],
)
def test_which_wheels_fit(tags, python, platform, fits):
    assert parse_name(f"torch-2.1.0-{tags}.whl").fits(python, platform) is fits


@pytest.mark.parametrize(
    ("version", "variant"), [("2.1.0+cpu.cxx11.abi", "cpu"), ("2.1.0+rocm6.2.4", "rocm6.2.4"), ("2.1.0", "default")]
)
def test_the_variant_comes_from_the_local_tag(version, variant):
    assert parse_name(f"torch-{version}-py3-none-any.whl").variant == variant


def test_links_of_each_era():
    name = "torch-2.6.0.dev20250102{}cpu-cp311-cp311-linux_x86_64.whl"
    page = f"""
        <a href="/whl/nightly/cpu/{name.format("+")}">x</a><br/>
        <a href="https://second.test/cpu/{name.format("%2B")}" data-core-metadata="sha256={"1" * 64}">x</a>
        <A data-requires-python=">=3.8" href='../{name.format("%2B")}#sha256={"2" * 64}'>x</A>
    """
    relative, second, hashed = (offer.wheel for offer in read_listing(page.encode(), PAGE)[0])
    assert relative.url == "https://index.test/whl/nightly/cpu/" + name.format("%2B") == hashed.url
    assert (second.filename, second.sha256, second.has_metadata) == (name.format("+"), None, True)
    assert hashed.sha256 == "2" * 64


def test_upload_times_and_the_stamps_that_records_are_kept_under():
    name, noon = "torch-2.0.0+cpu-py3-none-any.whl", dt.datetime(2026, 7, 10, 12, tzinfo=dt.UTC)
    times = ["2026-07-10T12:00:00Z", "2026-07-10T12:00:00"]
    anchor = f'<a href="{name}" data-core-metadata="sha256={"1" * 64}" data-upload-time="{{}}">x</a>'
    offers = read_listing("".join(map(anchor.format, [*times, "soon"])).encode(), PAGE)[0]
    assert [offer.uploaded for offer in offers] == [noon, noon, None]
    assert offers[0].wheel.stamp == "1" * 16 + times[0]
    files = [{"filename": name, "url": f"{name}#x", "upload-time": time} for time in [*times, None]]
    offers = read_listing(json.dumps({"files": files}).encode(), PAGE)[0]
    assert [offer.uploaded for offer in offers] == [noon, noon, None]
    assert (offers[0].wheel.stamp, offers[0].wheel.url) == ("", PAGE + name)


@pytest.mark.parametrize(
    "href",
    [
        "..%2F..%2Ftorch-2.0.0-py3-none-any.whl",
        "torch-2.0.0+a%2F..%2Fb-py3-none-any.whl",
        "torch-2.0.0-py3-none-any%0A.whl",
        "file:///etc/torch-2.0.0-py3-none-any.whl",
        "http://[broken/torch-2.0.0-py3-none-any.whl",
    ],
)
def test_a_name_or_link_that_leads_elsewhere_is_passed_over(href):
    assert read_listing(f'<a href="{href}">x</a>'.encode(), PAGE) == ([], [])


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["<a ", 'href="', '"', ">", "torch-2.0-py3-none-any.whl", "/", "#", "=", "%"]) | st.text())
)
def test_any_page_gives_only_plain_names(parts):
    offered, yanked = read_listing(("<" + "".join(parts)).encode(errors="replace"), PAGE)
    assert all("/" not in offer.wheel.filename for offer in offered + yanked)


def test_yanked_releases_are_left_out_unless_named_and_the_later_build_wins(tmp_path, monkeypatch):
    files = [("2.0.0", False), ("2.0.0-2", False), ("2.0.1", True), ("2.10.0", False), ("2.11.0rc1", False)]
    entries = [{"filename": f"torch-{v}-py3-none-any.whl", "url": f"{v}.whl", "yanked": yanked} for v, yanked in files]
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/index.html").write_text(json.dumps({"files": entries}))
    monkeypatch.setenv("PIP_INDEX_URL", tmp_path.as_uri())
    releases, target = Releases(PackageIndex(Http()), "torch"), Target("3.11", "default", LINUX)
    first, last = releases.versions("default")
    assert (str(first), str(last)) == ("2.0.0", "2.10.0")
    assert releases.find(first, target).wheel.filename == "torch-2.0.0-2-py3-none-any.whl"
    assert releases.find(type(first)("2.0.1"), target).version == "2.0.1"


def test_the_package_index_takes_over_from_one_out_of_reach():
    notes = []
    index = default_release_index(Http(), notes.append, preferred="http://127.0.0.1:9/whl")
    assert isinstance(index, PackageIndex)
    assert not isinstance(index, PyTorchIndex)
    assert "cannot be reached" in notes[0]


@pytest.mark.parametrize(
    ("real", "platform"),
    [
        ("torch-1.11.0.dev20220211+cu113-cp38-cp38-linux_x86_64.whl", LINUX),
        ("torch-1.12.0.dev20220212+cu113-cp38-cp38-linux_x86_64.whl", LINUX),
        ("torch-1.13.0.dev20220803+cu102-cp37-cp37m-linux_x86_64.whl", LINUX),
        ("torch-2.0.0.dev20221221+cu118-cp310-cp310-linux_x86_64.whl", LINUX),
        ("torch-2.1.0.dev20230303+cu117-cp310-cp310-linux_x86_64.whl", LINUX),
        ("torch-2.1.0.dev20230901-cp310-none-macosx_11_0_arm64.whl", MAC),
        ("torch-1.9.0.dev20210212-cp38-cp38-linux_aarch64.whl", ARM),
        ("torch-2.6.0.dev20241121+cu124-cp311-cp311-linux_x86_64.whl", LINUX),
        ("torch-2.6.0.dev20250103+cu126-cp311-cp311-manylinux_2_28_x86_64.whl", LINUX),
        ("torch-2.12.0.dev20260317+cpu-cp311-cp311-manylinux_2_28_aarch64.whl", ARM),
        ("torch-2.14.0.dev20260811+cpu-cp310-cp310-manylinux_2_28_aarch64.whl", ARM),
    ],
)
def test_guesses_include_names_that_were_really_published(real, platform):
    name = parse_name(real)
    guesses = guess_names(name.date, f"3.{name.python[3:]}", name.local or "cpu", platform, known=[])
    assert real in guesses
    assert len(guesses) <= MOST_GUESSES


def test_between_two_alike_neighbours_one_guess_is_enough():
    shape = "torch-2.9.0.dev202507{}+cu128-cp311-cp311-manylinux_2_28_x86_64.whl"
    known = [parse_name(shape.format(day)) for day in ("05", "25")]
    assert guess_names(dt.date(2025, 7, 15), "3.11", "cu128", LINUX, known) == [shape.format("15")]
