"""Which repros are muted today, and what that holds back. Pure."""

import datetime as dt
import difflib
from collections.abc import Sequence
from pathlib import PurePosixPath

from bisector.repro import Mute
from bisector.repro.values import quoted
from bisector.service.state import ReproState, WatchedRepro


def muted(mutes: Sequence[Mute], repros: Sequence[WatchedRepro], today: dt.date) -> dict[str, Mute]:
    """By the repro's key, the mute that holds longest. A mute holds through its last day."""
    holding = sorted((mute for mute in mutes if mute.until >= today), key=lambda mute: mute.until)
    return {watched.key: mute for mute in holding for watched in _called(mute.repro, repros)}


def unknown_names(mutes: Sequence[Mute], repros: Sequence[WatchedRepro], today: dt.date) -> list[str]:
    """A message for each mute that still holds and names no repro."""
    known, messages = {name for watched in repros for name in _names(watched)}, []
    for name in dict.fromkeys(mute.repro for mute in mutes if mute.until >= today and mute.repro not in known):
        close = difflib.get_close_matches(name, sorted(known), n=1)
        hint = f"Did you mean {quoted(close[0])}?" if close else "Write a name that `bisect status` shows."
        messages.append(f"mute: no repro is called {quoted(name)}, so nothing was muted. {hint}")
    return messages


def hold_back(state: ReproState, *, is_muted: bool) -> bool:
    """A break that outlasts its mute is announced then; one that is over by then never is. True if any changed."""
    untold = [each for each in state.incidents if not each.announced and each.muted != is_muted]
    changed = [each for each in untold if is_muted or each.is_broken]
    for incident in changed:
        incident.muted = is_muted
    return bool(changed)


def _called(name: str, repros: Sequence[WatchedRepro]) -> list[WatchedRepro]:
    """One repro's file may be called what another is named. The closest match counts."""
    ranks = {watched.key: _names(watched).index(name) for watched in repros if name in _names(watched)}
    closest = min(ranks.values(), default=0)
    return [watched for watched in repros if ranks.get(watched.key) == closest]


def _names(watched: WatchedRepro) -> list[str]:
    """The closest first: with its cell of the matrix, without it, and by its file."""
    without_cell = watched.name.rpartition(" [")[0] or watched.name
    return [watched.name, without_cell, watched.file, PurePosixPath(watched.file).stem]
