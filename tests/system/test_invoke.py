"""`fallow invoke`, with good input and bad."""
import os
import socket
import struct
import subprocess

import pytest

from harness import eventually, is_alive


def test_bytes_go_through_the_standard_streams_or_files(cluster):
    data = os.urandom(3_000_000)
    done = cluster.run("fallow", "invoke", cluster.probe, "echo", input=data)
    assert (done.stdout, done.said) == (data, "")
    assert cluster.run("fallow", "invoke", cluster.probe, "echo").stdout == b""

    file = cluster.folder / "a file, with spaces"
    file.write_bytes(data)
    file.chmod(0o640)
    cluster.run("fallow", "invoke", cluster.probe, "invert", "--input", file, "--output", file)
    assert file.read_bytes() == bytes(byte ^ 255 for byte in data)
    assert file.stat().st_mode & 0o777 == 0o640


def test_a_failed_call_leaves_the_output_file_as_it_was(cluster):
    output = cluster.folder / "result"
    output.write_text("last night's")
    cluster.run("fallow", "invoke", cluster.probe, "crash", "--output", output, status=1)
    assert output.read_text() == "last night's"
    assert not list(cluster.folder.glob(".fallow-*"))


@pytest.mark.parametrize(
    "words, text, status, said",
    [
        (["missing.so", "f"], "", 1, ["missing.so", "No such file"]),
        (["manager.toml", "f"], "", 1, ["not an ELF file", "-shared -fPIC"]),
        (["PROBE", "ecko"], "", 1, ["no function 'ecko'", "echo, exit_on_sigterm, fail"]),
        (["PROBE", "fail"], "no good", 1, ["'fail' on node returned 1: no good"]),
        (["PROBE", "raise"], "too far", 1, ["'raise' on node threw std::out_of_range: too far"]),
        (["PROBE", "crash"], "", 1, ["'crash' on node", "SIGSEGV", "my last words"]),
        (["PROBE", "spin", "--timeout", "100ms"], "/dev/null", 1, ["'spin' on node", "100 ms"]),
        (["PROBE", "grow"], str(2**40), 1, [f"{2**40} bytes", "64 GiB"]),
        (["PROBE", "echo", "--memory", "1T"], "", 1, ["can never fit", "4 GiB"]),
        (["PROBE", "echo", "--transport", "verbs"], "", 1, ["verbs: ", "RDMA device"]),
        (["PROBE", "echo", "--memory", "4"], "", 2, ["--memory", "with a unit"]),
        (["PROBE", "echo", "--abi", "x"], "", 2, ["--abi", "fallow, rfaas"]),
        (["PROBE", "echo", "--input", "none"], "", 2, ["cannot read 'none'"]),
        (["PROBE", "echo", "--output", "no/where"], "", 2, ["cannot write 'no/where'"]),
        (["PROBE"], "", 2, ["FUNCTION is required", "--help"]),
    ],
)
def test_bad_input_gives_one_error_and_the_daemons_go_on(cluster, words, text, status, said):
    words = [cluster.probe if word == "PROBE" else word for word in words]
    done = cluster.run("fallow", "invoke", *words, input=text.encode(), status=status)
    assert done.stdout == b""
    assert [line[:6] for line in done.said.splitlines()].count("fallow") == 1
    for part in said:
        assert part in done.said
    again = cluster.run("fallow", "invoke", cluster.probe, "echo", "--cores", 2, input=b"well")
    assert again.stdout == b"well"


def test_an_unresolved_symbol_is_named(cluster):
    code = cluster.compile("int lost(void); FALLOW_FUNCTION(f) { return lost(); }", "a.so")
    assert "undefined symbol: lost" in cluster.run("fallow", "invoke", code, "f", status=1).said


def test_a_library_for_another_machine_is_called_that(cluster):
    library = bytearray(cluster.probe.read_bytes())
    library[18:20] = struct.pack("<H", 21)  # PowerPC
    (cluster.folder / "ppc.so").write_bytes(library)
    assert (
        "another architecture" in cluster.run("fallow", "invoke", "ppc.so", "echo", status=1).said
    )


def test_a_manager_that_is_absent_or_mute_is_an_error_and_never_a_fall_back(site):
    with socket.create_server(("127.0.0.1", 0)) as mute, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (
            f"unix:{site.folder}/none.sock",
            "127.0.0.1:%d" % closed.getsockname()[1],
            "127.0.0.1:%d" % mute.getsockname()[1],
        ):
            done = site.run(
                "fallow", "invoke", site.probe, "echo", status=1, env={"FALLOW_MANAGER": address}
            )
            assert done.said.startswith(f"fallow: no manager answers at {address}")
            assert done.said.count("\n") == 1


def test_an_rfaas_library_runs_unchanged(cluster):
    invoke = ["fallow", "invoke", cluster.prefix / "tests/rfaas.so"]
    assert cluster.run(*invoke, "increment", "--abi", "rfaas", input=b"HAL").stdout == b"IBM"
    assert "--abi rfaas" in cluster.run(*invoke, "increment", status=1).said


def test_it_says_why_it_passed_over_a_transport(site):
    site.manager()
    site.executor(network__transports=["verbs", "fabric"])
    said = site.run("fallow", "invoke", site.probe, "echo", "--verbose").said
    assert "over fabric:net" in said or "over fabric:tcp" in said
    assert "passed over shm: the node's config does not allow it" in said
    assert "passed over verbs: neither end has a device for it" in said


def test_what_a_function_prints_goes_to_standard_error(cluster):
    done = cluster.run("fallow", "invoke", cluster.probe, "print", input=b"one\ntwo \x1b[2J")
    assert done.stdout == b""
    assert done.said == "[worker 0 on node] one\n[worker 0 on node] two \\x1b[2J\n"


def test_a_flood_of_output_arrives_whole(cluster):
    script = b"seq 300000 >&2; echo done"
    done = cluster.run("fallow", "invoke", cluster.probe, "shell", input=script)
    assert done.stdout == b"done\n"
    assert done.said == "".join(f"[worker 0 on node] {i + 1}\n" for i in range(300_000))


def test_a_timeout_fires_while_nobody_reads_standard_error(cluster):
    marker = cluster.folder / "pid"
    invoke = ["fallow", "invoke", cluster.probe, "shell", "--timeout", "1s"]
    with subprocess.Popen(
        invoke, env=cluster.env, stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as client:
        client.stdin.write(f"echo $PPID >{marker}; yes $(seq 30) >&2".encode())
        client.stdin.close()
        worker = int(eventually(lambda: marker.exists() and marker.read_text()))
        eventually(lambda: not is_alive(worker))
        assert b"its timeout of 1 s" in client.stderr.read()
