"""Hangs, metrics, flaky failures and walking back, for a package other than torch."""

from tests.support.library import FAIL, Library, area
from tests.support.world import day


def three_releases(world, sound, broken):
    """The library, and the commit between 1.1 and 1.2 that breaks it."""
    library = Library(world, files=area(*sound))
    for version in ("1.0", "1.1"):
        library.publish(version, requires=[])
        library.routine()
    guilty = library.change("Break it", area(*broken))
    library.routine()
    library.publish("1.2", requires=[])
    return library, guilty


def search(library, *arguments, **keys):
    result = library.bisect(*arguments, script="import shapes\nshapes.area()\n", **{"good": "1.0", "bad": "1.2"} | keys)
    assert (result["before"]["version"], result["after"]["version"]) == ("1.1", "1.2")
    return result


def test_a_hang(world):
    library, guilty = three_releases(world, ["pass"], ["import time; time.sleep(600)"])
    result = search(library, "--confirm", 0, timeout="2s")
    assert (result["failure"]["kind"], result["culprit"]["commit"]) == ("hang", guilty)


def test_a_metric_with_several_jobs(world):
    library, guilty = three_releases(world, ["print('REPRO_METRIC cost=10')"], ["print('REPRO_METRIC cost=50')"])
    result = search(library, "--jobs", 2, metric="cost")
    assert (result["metric"]["before"], result["metric"]["after"], result["culprit"]["commit"]) == (10, 50, guilty)


def test_a_failure_in_every_second_run(world):
    count = f"file = open({str(world.root / 'count')!r}, 'ab'); file.write(b'.'); file.flush()"
    library, guilty = three_releases(world, ["pass"], [count, f"if file.tell() % 2: {FAIL}"])
    result = search(library)
    assert result["culprit"]["commit"] == guilty and result["confidence"]


def test_walking_back_from_the_nightlies_into_the_releases(world):
    library = Library(world)
    library.publish("0.8", requires=[])
    library.change("Break it", area(FAIL))
    library.publish("0.9", requires=[])
    for number in (1, 2):
        library.nightly(number, requires=[])
    outcome = world.run(world.repro("import shapes\nshapes.area()\n", package="shapes", bad=str(day(2))))
    assert (outcome.json["status"], outcome.boundary) == ("found", ("0.8", "0.9"))
