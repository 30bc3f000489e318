import chaos


def test_a_short_chaos_run_finds_no_wrong_result_no_unanswered_call_and_no_growth(site):
    # In so short a run the caches of buffers are still filling.
    chaos.run(site, seconds=24, seed=1, slack=chaos.SLACK | {"MiB": 32})
