from concurrent.futures import ThreadPoolExecutor, wait

from bisector.index.http import Traffic
from bisector.model.cancel import Cancel


def test_a_guess_waits_for_a_needed_transfer_until_it_is_needed_itself():
    traffic, guess, other_guess = Traffic(), Cancel(background=True), Cancel(background=True)
    with ThreadPoolExecutor() as pool:
        with traffic.transfer(Cancel()):
            waiting, also_waiting = (pool.submit(traffic.give_way, each) for each in (guess, other_guess))
            assert not wait([waiting, also_waiting], timeout=0.3).done
            guess.background = False
            waiting.result()
            assert not also_waiting.done()
        also_waiting.result()
