"""The nightly check of a package other than torch."""

from bisector.model.events import ignore
from bisector.model.settings import load_settings
from bisector.repro import load_config
from bisector.service.nightly import check_nightly
from tests.service.team import brief
from tests.support.library import FAIL, SCRIPT, Library, area
from tests.support.world import BUG, day


def test_its_break_opens_an_issue_and_one_that_comes_with_a_new_torch_does_not(team):
    library = Library(team.world)
    team.world.release("2.6.0")
    team.world.repro(SCRIPT, stem="own", package="shapes")
    team.world.repro(SCRIPT + "torch.work()\n", stem="held", package="shapes")

    def night(number):
        library.nightly(number)
        client = team.forge.client(team.repo)
        return brief(check_nightly(load_config(team.config), load_settings(), ignore, client, today=day(number)))[1:]

    assert night(1) == ("passing", "passing")
    team.world.release("2.7.0", BUG)
    library.routine()
    assert (night(2), team.issues) == (("machine", "passing"), [])
    (team.world.root / "held.yaml").unlink()
    library.change("Break it", area(FAIL))
    assert night(3) == ("broken",)
    assert [issue["title"] for issue in team.issues] == ["own: regression in shapes 1.0.0.dev20250103"]
