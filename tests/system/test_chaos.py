import pytest

import chaos


def test_a_short_chaos_run_finds_no_wrong_result_no_unanswered_call_and_no_growth(site):
    # In so short a run the caches of buffers are still filling.
    chaos.run(site, seconds=24, seed=1, slack=chaos.SLACK | {"MiB": 32})


@pytest.mark.root
def test_nor_does_one_in_which_jobs_move_pause_and_end_workers(site):
    chaos.run(site, seconds=16, seed=1, slack={}, kind=chaos.ChaosBesideJobs)
    assert "paused a worker" in "".join((site.folder / f"n{n}.log").read_text() for n in (1, 2))
