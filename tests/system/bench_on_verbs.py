"""fallow-bench on Soft-RoCE. Only the guest has that, so pytest runs it only when named."""

from benchmark import found, report_of
from harness import RDMA_ADDRESS


def on_verbs(site, experiment):
    words = [experiment, "--transport", "verbs", "--max-size", "32K"]
    return report_of(site, *words, before=["fallow", "local", "--address", RDMA_ADDRESS, "--"])


def test_a_call_is_one_work_request_each_way_and_few_instructions(site):
    (result,) = (report := on_verbs(site, "latency"))["results"]
    assert result["work_requests"] == {"client": 1, "worker": 1}
    assert any("not hardware figures" in caution for caution in report["cautions"])

    (result,) = on_verbs(site, "instructions")["results"]
    # The bounds leave room for another compiler, and none for a loop that is not the plain one.
    assert 50 < result["client_instructions"] < 220 and 50 < result["worker_instructions"] < 180


def test_the_baselines_carry_each_size_and_are_checked_against_perftest(site):
    assert len(found(on_verbs(site, "bandwidth"), bytes=32 << 10, transport="verbs")) == 2
    assert found(on_verbs(site, "throughput"), baseline="bare stream")
    assert found(on_verbs(site, "sizes"), baseline="RDMA write wake", case="every byte touched")
    peers = on_verbs(site, "peers")
    assert found(peers, baseline="ib_write_lat")[0]["baseline_median_ns"] > 0
    assert found(peers, baseline="MPI over libfabric's verbs", bytes=32 << 10)


def test_groups_and_leased_memory_are_measured_on_the_same_wire(site):
    assert found(on_verbs(site, "groups"), baseline="MPI over libfabric's verbs", case="allreduce")
    assert len(found(on_verbs(site, "memory"), bytes=32 << 10, transport="verbs")) == 2
