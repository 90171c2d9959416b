import io
import sys
from concurrent.futures import ThreadPoolExecutor

from rich.console import Console

from bisector.model.events import Note, Probed, Step, Transfer, Window
from bisector.report import progress
from bisector.report.listeners import PlainLines
from bisector.report.live import LiveView

MB = 2**20
EVENTS = [
    Note("Chose [bold]Python\x1b[2J 3.11."),
    Probed("v0", "pass", 3),
    *[Window(tuple(f"v{n}" for n in range(10)), 0, 7, 3)] * 2,
    *(Transfer("a.whl", done * MB, 200 * MB) for done in range(101)),
    Transfer("b.whl", 0, None, background=True),
    Step("v7", "running"),
    Step("v7", ""),
    Probed("v7", "fail", 7.1, detail="Error:\n[/oops]"),
    Step("v4", "installing"),
]


def test_plain_lines_are_few(capsys):
    with progress() as listener:
        for event in EVENTS:
            listener(event)
    assert capsys.readouterr() == (
        "",
        "Chose [bold]Python 3.11.\n"
        "  v0: pass in 3.0 s\n"
        "Between v0 and v7, about 3 steps left\n"
        "  downloading a.whl (200 MB)\n"
        "  v7: fail in 7.1 s  Error: [/oops]\n"
        "  v4: installing\n",
    )


def test_a_slow_download_shows_life_once_a_minute(capsys):
    listener = PlainLines(clock=iter(range(150)).__next__)
    for done in range(150):
        listener(Transfer("a.whl", done * MB, 200 * MB))
    assert capsys.readouterr().err.splitlines()[1:] == [f"  downloading a.whl ({n} MB of 200 MB)" for n in (60, 120)]


def drawn(events, width=80):
    console = Console(file=io.StringIO(), width=width)
    view = LiveView(console)
    for event in events:
        view(event)
    console.print(view.draw())
    return console.file.getvalue()


def test_the_live_view_shows_the_timeline_the_steps_and_the_downloads():
    text = drawn(EVENTS)
    for words in ("[o===>==x..]", "3 steps left", "v4: installing", "100 MB of 200 MB", "[bold]Python", "[/oops]"):
        assert words in text
    assert "a.whl" not in drawn([*EVENTS, Transfer("a.whl", 0, None, finished=True)])


def test_a_long_timeline_fits_the_screen_and_keeps_its_failures():
    text = drawn([Window(tuple(map(str, range(900))), 0, 899, 10), Probed("899", "fail", 1)], width=40)
    assert "[" + "=" * 37 + "x]" in text


def test_a_terminal_gets_the_live_view_from_any_thread(monkeypatch, capsys):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    with progress() as listener, ThreadPoolExecutor(4) as pool:
        list(pool.map(listener, [*EVENTS, *(Note(f"note {n}.") for n in range(20))]))
        print("{}")
    assert all(f"note {n}." in screen.getvalue() for n in range(20))
    assert screen.getvalue().rindex("\x1b[?25h") > screen.getvalue().rindex("\x1b[?25l")  # the cursor is back
    assert capsys.readouterr().out == "{}\n"
