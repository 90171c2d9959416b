"""Which repros are muted today, and what that holds back. Pure."""

import datetime as dt
import difflib
from collections.abc import Sequence
from pathlib import PurePosixPath

from bisector.repro import Mute
from bisector.repro.values import quoted
from bisector.service.state import ReproState, WatchedRepro


def mute_of(watched: WatchedRepro, mutes: Sequence[Mute], today: dt.date) -> Mute | None:
    """A mute holds through its last day."""
    holding = (mute for mute in mutes if mute.until >= today and mute.repro in _names(watched))
    return max(holding, key=lambda mute: mute.until, default=None)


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
    changed = [each for each in untold if is_muted or each.is_open]
    for incident in changed:
        incident.muted = is_muted
    return bool(changed)


def _names(watched: WatchedRepro) -> set[str]:
    """With its cell of the matrix or without, and by its file too."""
    path = watched.key.partition(" [")[0].removeprefix("shipped:")
    return {watched.name, watched.name.rpartition(" [")[0] or watched.name, path, PurePosixPath(path).stem}
