import datetime as dt

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bisector.model.build import BuildSpec
from bisector.repro import parse_build_spec

DAY = dt.date(2023, 1, 11)


@pytest.mark.parametrize(
    "text",
    [
        *("2023-01-11", "2023/01/11", "2023.1.11", "20230111", "dev20230111", "2023-01-11T08:00:00Z", "2023-Jan-11"),
        *("2.0.0.dev20230111+cu117", "torch==2.0.0.dev20230111", "torch-2.0.0.dev20230111-cp39-cp39-linux_x86_64.whl"),
        *("Jan 11 2023", "January 11th, 2023", "11 Jan 2023", "Wed, 11 Jan 2023", "30d ago", "30 days ago"),
        "\u201c2023\u201301\u201311\u201d",
    ],
)
def test_one_nightly(text):
    assert parse_build_spec(text, today=dt.date(2023, 2, 10)).date == DAY


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("v2.4", BuildSpec(version="2.4.0")),
        ("2.10", BuildSpec(version="2.10.0")),
        ("PyTorch 2.4.1+rocm6.1", BuildSpec(version="2.4.1", variant="rocm6.1")),
        ("2.0.0.dev20230111+cpu.cxx11.abi", BuildSpec(DAY, "2.0.0", "cpu")),
        ("Latest", BuildSpec()),
        ("29/01/2023", BuildSpec(date=dt.date(2023, 1, 29))),
        ("01/29/2023", BuildSpec(date=dt.date(2023, 1, 29))),
    ],
)
def test_forms(text, expected):
    assert parse_build_spec(text) == expected
    assert str(parse_build_spec(str(expected))) == str(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("01/02/2023", "ambiguous.*2023-01-02 or 2023-02-01"),
        ("2023-02-30", "no day of the calendar"),
        ("2023-13-01", "no day of the calendar"),
        ("Feb 30 2023", "no day of the calendar"),
        ("Jan 2023", "names no build"),
        ("2.5.0a0+git1234", "source build"),
        ("2.5.0.dev1", "no date"),
        ("2", "names no build"),
        ("2023.01", "names no build"),
        ("9999 years ago", "too long ago"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(ValueError, match=words):
        parse_build_spec(text)


@settings(derandomize=True, deadline=None, database=None)
@given(st.dates(dt.date(2018, 1, 1), dt.date(2040, 1, 1)), st.sampled_from(["%F", "%b %d %Y", "%d %B %Y", "dev%Y%m%d"]))
def test_any_day(day, form):
    assert parse_build_spec(day.strftime(form)) == BuildSpec(date=day)


@pytest.mark.parametrize("package", ["torchvision", "pytorch-lightning", "transformers"])
def test_a_build_may_be_written_with_its_package(package):
    assert parse_build_spec(f"{package}==0.20.1", package=package) == BuildSpec(version="0.20.1")
