"""A node's RDMA settings, on Soft-RoCE. Only the guest has that, so pytest runs it when named."""

import os


def test_a_node_takes_a_devices_name_and_its_networks_settings(site):
    site.manager()
    site.executor(
        network__address=os.environ["RDMA_DEVICE"],
        network__traffic_class=106,
        network__ack_timeout=17,
    )
    (site.folder / "in").write_text("over verbs")
    words = ["invoke", site.probe, "echo", "--transport", "verbs", "--input", "in"]
    assert site.run("fallow", *words).stdout.strip() == b"over verbs"
