"""Made-up nodes of 128 cores, fifty to a connection: crowd.py PROTO_FOLDER SITE_FOLDER COUNT.

Every four have a lease, which holds 16 times (1 to 8) cores of each, in turn.
"""

import asyncio
import importlib
import os
import sys
from pathlib import Path

import grpc


def registration(proto, number):
    report = proto.NodeReport()
    node = report.registration
    node.node.name = node.instance = f"n{number + 1}"
    node.node.address = "127.0.0.1:1"
    node.core_domains.extend([0] * 128)
    node.memory = 512 << 30
    cores = 16 * (1 + number // 4 % 8)
    lease = dict(lease=f"lease{number // 4}", label="simulate.so", time_left_ms=3_600_000)
    node.grants.add(
        cores_per_worker=1,
        id=number + 1,
        workers=cores,
        cores=range(cores),
        memory_per_worker=1 << 30,
        **lease,
    )
    return report.SerializeToString()


async def main(folder, count):
    proto = importlib.import_module("fallow.v1.manager_pb2")
    trust = grpc.ssl_channel_credentials((folder / "cluster.crt").read_bytes())
    key = (folder / "cluster.key").read_text().split()[1]
    metadata = [("authorization", "Bearer " + key), ("fallow-protocol", "1")]
    calls = []
    for number in range(count):
        if number % 50 == 0:
            options = [("grpc.ssl_target_name_override", "fallow"), ("crowd", number)]
            channel = grpc.aio.secure_channel(os.environ["FALLOW_MANAGER"], trust, options)
        calls.append(
            (channel, channel.stream_stream("/fallow.v1.Manager/Attach")(metadata=metadata))
        )
        await calls[-1][1].write(registration(proto, number))
        await calls[-1][1].read()
    print("registered", flush=True)
    await asyncio.sleep(3600)


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    asyncio.run(main(Path(sys.argv[2]), int(sys.argv[3])))
