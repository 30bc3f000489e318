"""Checkpoints where workers are really reclaimed. The rules are in the integration tests."""

import functools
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


@pytest.mark.parametrize("flags, steps", [(["-O0"], 12), (["-O2"], 12), (["-O2", "-DINLINE"], 18)])
def test_a_c_loop_and_the_solver_that_it_calls_keep_their_checkpoints_apart(nodes, flags, steps):
    code = nodes.compile((PROGRAMS / "nested_resumes.c").read_text(), "nested.so", *flags)
    nodes.run(
        "fallow",
        "invoke",
        code,
        "rounds",
        "--retries",
        1,
        "--input",
        "/dev/null",
        "--output",
        "reply",
    )
    assert struct.unpack("i", (nodes.folder / "reply").read_bytes()) == (6 * 4 + 7 * 2 + 8,)
    assert len((nodes.folder / "steps").read_text()) == steps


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
    tool = "--", "sh", "-c", 'sh -c "$0" sh "$1"; true', ON_SIGNAL
    run = nodes.start("run", *words, *tool)
    eventually((nodes.folder / "started").exists)
    move_on(nodes)
    assert run.wait(60) == 0
    assert (nodes.folder / "out/1.out").read_text() == "first half\nstopping\nsecond half 7 640\n"
    assert "(1 before)" in nodes.run(*words, "--resume", *tool).said
    assert "USR1" in nodes.run(*words[:-1], "KILL", *tool, status=2).said


# It dies halfway through its second save. Each try waits twice as long for the first to be copied.
WITHOUT_NOTICE = """
echo >> tries; wait=$((1 << $(wc -l < tries)))
cd "$FALLOW_CHECKPOINT_DIR"
if [ -e state ]; then cat *; exit; fi
echo kept; {}
sleep $wait
{}
echo dropped; sleep 1
kill -KILL $PPID
"""


@pytest.mark.parametrize(
    "first, second, expected",
    [
        (
            "echo old > state; sleep 0.4; echo whole > state",
            "exec 3> state; echo part >&3",
            b"whole\n",
        ),
        ("echo 1 > state; echo 1 > step; touch done", "echo 2 > state", b"1\n1\n"),
    ],
)
def test_a_tools_folder_is_saved_as_it_runs_but_never_half_written(nodes, first, second, expected):
    words = "run", "--each-line", "-", "--retries", 3, "--", "sh", "-c"
    done = nodes.run("fallow", *words, WITHOUT_NOTICE.format(first, second), input=b"x\n")
    assert done.stdout == b"kept\n" + expected


@pytest.mark.parametrize(
    "steps",
    [
        "echo 1 >step; sleep 1.5",
        "echo 0 >step; sleep 0.4; echo 1 >step; sleep 1.2; touch field; sleep 2",
    ],
)
def test_the_first_file_of_a_save_is_not_taken_for_all_of_it(nodes, steps):
    tool = f"""
    mkdir died || exec ls "$FALLOW_CHECKPOINT_DIR"
    cd "$FALLOW_CHECKPOINT_DIR"; echo dropped; {steps}; kill -KILL $PPID"""
    assert (
        nodes.run("fallow", "run", "--array", 1, "--retries", 1, "--", "sh", "-c", tool).stdout
        == b""
    )


def test_a_file_that_stays_open_in_the_folder_is_named_once(nodes):
    tool = 'exec 3>"$FALLOW_CHECKPOINT_DIR/log"; until [ -e end ]; do sleep 0.05; done'
    run = nodes.start("run", "fallow", "run", "--array", 1, "--", "sh", "-c", tool)
    eventually(lambda: "is open for writing" in run.log.read_text())
    (nodes.folder / "end").touch()
    assert run.wait(60) == 0 and run.log.read_text().count("is not saved while 'log'") == 1


def test_a_file_that_is_written_in_two_steps_is_not_saved_between_them(nodes):
    tool = """
    s="$FALLOW_CHECKPOINT_DIR/state"; [ ! -e "$s" ] || exec cat "$s"
    echo a >"$s"; echo b >>"$s"; echo c >"$s"
    if mkdir died; then sleep 2; kill -KILL $PPID; fi
    echo d >>"$s"; cat "$s" """
    words = "run", "--array", 1, "--retries", 1, "--output-dir", "out", "--", "sh", "-c"
    nodes.run("fallow", *words, tool)
    assert (nodes.folder / "out/1.out").read_text() == "c\nd\n"


# It prints a row and saves. Its first try kills its worker, which is "$1".
ROWS = """
s="$FALLOW_CHECKPOINT_DIR/state"; i=0; [ ! -e "$s" ] || read i <"$s"
while [ $i -lt 12 ]; do
  i=$((i + 1)); echo row; echo $i >"$s"
  [ -e died ] || sleep 0.2
  if [ $i = 11 ] && mkdir died; then kill -KILL "$1"; sleep 9; fi
done
"""


@pytest.mark.parametrize(
    "line",
    [
        "{} >rows; wc -l <rows",
        "{} | tee rows >/dev/null; wc -l <rows",
        "{} | grep -c row",
        'rows=$({}); echo "$rows" | wc -l',
        "true >rows; {} >>rows; wc -l <rows",
    ],
)
def test_a_line_whose_output_would_be_lost_starts_again(nodes, line):
    (nodes.folder / "tool").write_text(ROWS)
    words = "run", "--array", 1, "--retries", 1, "--output-dir", "out", "--", "sh", "-c"
    done = nodes.run("fallow", *words, line.format("sh tool $PPID"))
    assert (nodes.folder / "out/1.out").read_text() == "12\n"
    assert done.said.count("is not saved") == 1


def test_a_tool_that_saves_on_a_signal_loses_no_piped_output(nodes):
    tool = """
    [ ! -e "$FALLOW_CHECKPOINT_DIR/state" ] || exit
    trap 'touch "$FALLOW_CHECKPOINT_DIR/state"; exit' USR1
    echo row; mkdir started && while :; do sleep 0.02; done"""
    words = "fallow", "run", "--array", 1, "--output-dir", "out", "--signal", "USR1", "--"
    run = nodes.start("run", *words, "sh", "-c", 'sh -c "$0" >rows; cat rows', tool)
    eventually((nodes.folder / "started").exists)
    move_on(nodes)
    assert run.wait(60) == 0
    assert (nodes.folder / "out/1.out").read_text() == "row\n"


@pytest.mark.parametrize(
    "first, between, change",
    [
        ("cat data/a", ":", "data/a"),
        ("ls data", ":", "data/b"),
        ("test -e flag", ":", "flag"),
        ("cat data/a", "echo 2 >data/a", None),
    ],
)
def test_a_line_depends_on_what_its_folder_was_made_from(nodes, first, between, change):
    (nodes.folder / "data").mkdir()
    (nodes.folder / "data/a").write_text("1\n")
    tool = f"""
    s="$FALLOW_CHECKPOINT_DIR/state"
    if [ -e "$s" ]; then {"" if change else first + ";"} echo restored; exit; fi
    {first} >"$s"; touch "$FALLOW_CHECKPOINT_DIR/done"
    sleep 2.5; {between}; kill -KILL $PPID"""
    words = "run", "--array", 1, "--retries", 1, "--output-dir", "out", "--resume", "--"
    again = functools.partial(nodes.run, "fallow", *words, "sh", "-c", tool)
    again()
    assert "restored" in (nodes.folder / "out/1.out").read_text()
    if change:
        assert "(1 before)" in again().said
        (nodes.folder / change).write_text("2\n")
    assert "running 1 finished line again" in again().said
