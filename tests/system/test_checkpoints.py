"""Checkpoints where workers are really reclaimed. The rules are in the integration tests."""

import struct

import pytest

from harness import ROOT, eventually
from modules import PROGRAMS, compile_module, equip


@pytest.fixture
def nodes(site):
    equip(site).manager()
    site.executor("first", cores=1, reclaim__grace="2s")
    return site


def move_on(site):
    site.executor("second", cores=1)
    site.run("fallow", "drain", "first", "--now")


@pytest.mark.parametrize("language", ["c", "fortran", "wasm"])
def test_a_function_goes_on_at_another_node_with_its_reply_so_far(nodes, language):
    if language == "c":
        code = nodes.compile((PROGRAMS / "resumes.c").read_text(), "resumes.so")
    elif language == "fortran":
        sources = ROOT / "common/include/fallow/function.f90", PROGRAMS / "resumes.f90"
        nodes.run("gfortran", "-shared", "-fPIC", *sources, "-o", code := "resumes.so")
    else:
        code = compile_module(nodes, "resumes.wasm", "-shared", PROGRAMS / "resumes.c")
    words = "invoke", code, "squares", "--retries", 1, "--input", "/dev/null", "--output", "reply"
    invoke = nodes.start("invoke", "fallow", *words)
    eventually(lambda: "saved" in invoke.log.read_text())
    move_on(nodes)
    assert invoke.wait(60) == 0
    expected = struct.pack("5001i", *(i * i for i in range(5000)), 2500)
    assert (nodes.folder / "reply").read_bytes() == expected


# It saves nothing by itself, and what it prints after a restart follows from what it has saved.
ON_SIGNAL = """
cd "$FALLOW_CHECKPOINT_DIR"
if [ -e step ]; then echo "second half $(cat latest) $(stat -c %a sub/state)"; exit; fi
trap 'mkdir sub; echo 7 > sub/state; chmod 640 sub/state; ln -s "$PWD/sub/state" latest
      touch step; echo stopping; exit 0' USR1
echo first half; touch "$1"
while :; do sleep 0.02; done
"""


def test_a_tool_gets_a_signal_and_its_folder_and_output_follow_it(nodes):
    (nodes.folder / "lines").write_text(f"{nodes.folder}/started\n")
    words = ["fallow", "run", "--each-line", "lines", "--output-dir", "out", "--signal", "USR1"]
    tool = "--", "sh", "-c", ON_SIGNAL, "sh"
    run = nodes.start("run", *words, *tool)
    eventually((nodes.folder / "started").exists)
    move_on(nodes)
    assert run.wait(60) == 0
    assert (nodes.folder / "out/1.out").read_text() == "first half\nstopping\nsecond half 7 640\n"
    assert "(1 before)" in nodes.run(*words, "--resume", *tool).said
    assert "USR1" in nodes.run(*words[:-1], "KILL", *tool, status=2).said


WITHOUT_NOTICE = """
cd "$FALLOW_CHECKPOINT_DIR"
if [ -e state ]; then cat state; ls; exit; fi
echo kept; echo whole > state
sleep 2.5
exec 3> half; echo part >&3
echo dropped; sleep 1.5
kill -KILL $PPID
"""


def test_a_tools_folder_is_saved_as_it_runs_but_not_while_it_is_being_written(nodes):
    words = "run", "--each-line", "-", "--retries", 1, "--", "sh", "-c", WITHOUT_NOTICE
    assert nodes.run("fallow", *words, input=b"x\n").stdout == b"kept\nwhole\nstate\n"
