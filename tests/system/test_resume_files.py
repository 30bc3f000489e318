"""`fallow run --resume` goes by what each line really did with files."""

import contextlib
import os
import sqlite3
import subprocess

import pytest
from test_map import fallow_run, write
from test_resume import COUNTED, make_tool, outputs, resume

BOTH = ["a", "b"]
PYTHON = "/usr/bin/python3"


def again(site, *words, **changes):
    write(site, **changes)
    return resume(site, b"a\nb\n", *words)


def build(site, name, source, *flags):
    write(site, **{f"{name}.c": source})
    subprocess.run(["cc", f"{name}.c", "-o", name, *flags], cwd=site.folder, check=True)


@pytest.mark.parametrize(
    "script",
    [
        """cat "$(echo "$1" | awk '{print "data/" $1 ".txt"}')\"""",
        'cd data && cat "../data/./$1.txt"',
        'find data -name "$1.txt" -print0 | xargs -0 cat',
        'tar cf - -C data "$1.txt" | tar xOf -',
        'mkdir "w$1"; ln -s "../data/$1.txt" "w$1/in"; cat "w$1/in"; rm -r "w$1"',
        'ln "data/$1.txt" "$1.hard"; cat "$1.hard"; rm "$1.hard"',
        'env -i /bin/cat "$PWD/data/$1.txt" & wait',
        '(sleep 0.1; cat "data/$1.txt") &',
        'exec 3<>"data/$1.txt"; cat <&3',
        'sed -i "s/x/y/" "data/$1.txt"; cat "data/$1.txt"',
        f"""{PYTHON} -c "f = open('data/$1.txt', 'a+'); f.seek(0); print(f.read(), end='')\"""",
        'flock "data/$1.txt" cat "data/$1.txt"',
        'chmod +x "data/$1.txt"; cat "data/$1.txt"',
        'touch "data/$1.txt"; cat "data/$1.txt"',
        'printf "all:\\n\\t@cat data/$1.txt\\n" | make -sf -',
        f"""{PYTHON} -c "print(open('data/$1.txt').read(), end='')\"""",
    ],
)
def test_only_the_line_whose_input_has_changed_runs_again(cluster, script):
    write(cluster, **{"data/a.txt": "old", "data/b.txt": "b"})
    make_tool(cluster, script)
    assert [again(cluster), again(cluster)] == [BOTH, []]
    before = (cluster.folder / "data/a.txt").stat()
    write(cluster, **{"data/a.txt": "new"})
    os.utime(cluster.folder / "data/a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert again(cluster) == ["a"]
    assert "running 1 finished line again because 'data/a.txt' has changed" in cluster.last.said
    assert outputs(cluster) == {"1.out": "new", "2.out": "b"}


def test_an_input_that_every_line_tidies_is_still_an_input(cluster):
    make_tool(cluster, 'sed -i "s/x//" shared; cat shared')
    assert [again(cluster, shared="1"), again(cluster)] == [BOTH, []]
    assert again(cluster, shared="2") == BOTH


def test_a_static_program_is_watched_and_its_interpreter_too(cluster):
    source = '#include <stdio.h>\nint main() { printf("%c" END, fgetc(fopen("ref", "r"))); }'
    build(cluster, "reader", source, "-static", '-DEND=""')
    write(cluster, script=f"#!{cluster.folder}/reader\n", ref="1")
    (cluster.folder / "script").chmod(0o755)
    make_tool(cluster, "./script")
    assert [again(cluster), again(cluster), again(cluster, ref="2")] == [BOTH, [], BOTH]
    build(cluster, "reader", source, "-static", '-DEND="!"')
    assert again(cluster) == BOTH and outputs(cluster)["1.out"] == "2!"


def test_a_file_that_was_looked_for_or_a_link_on_the_way_counts(cluster):
    write(cluster, **{"v1/ref": "1", "v2/ref": "2"})
    (cluster.folder / "current").symlink_to("v1")
    make_tool(cluster, 'if [ -e "$1.own" ]; then cat "$1.own"; else cat current/ref; fi')
    assert [again(cluster), again(cluster, **{"b.own": "own"})] == [BOTH, ["b"]]
    (cluster.folder / "current").unlink()
    (cluster.folder / "current").symlink_to("v2")
    assert again(cluster) == ["a"] and outputs(cluster) == {"1.out": "2", "2.out": "own"}


def test_a_line_runs_again_when_what_failed_within_it_is_mended(cluster):
    make_tool(cluster, './filter | cat; echo "$1" | tee "results/$1" | cat')
    assert again(cluster, filter="#!/bin/sh\nprintf filtered-") == BOTH
    (cluster.folder / "filter").chmod(0o755)
    assert again(cluster) == BOTH and outputs(cluster)["1.out"] == "filtered-a\n"
    (cluster.folder / "results").mkdir()
    assert again(cluster) == BOTH and (cluster.folder / "results/b").exists()


@pytest.mark.parametrize(
    "first, second",
    [
        (
            "wait_for asked; echo made >t; mv t index",
            "[ -e index ]; : >asked; wait_for index; cat index",
        ),
        ("mkdir lock; wait_for asked; rmdir lock", "wait_for lock; : >asked"),
        ("mkdir d; echo 1 >d/t; wait_for asked; echo 22 >d/t", "wait_for d/t; du d; : >asked"),
    ],
)
def test_what_lines_do_to_each_other_is_not_taken_for_an_edit(cluster, first, second):
    wait = "wait_for() { until [ -e $1 ]; do sleep 0.01; done; }"
    make_tool(cluster, f'{wait}\nif [ "$1" = a ]; then {first}; else {second}; fi')
    words = ["--workers=2", "--timeout=60s", *COUNTED]
    assert [again(cluster, *words), again(cluster, *words)] == [BOTH, []]


def test_lines_that_share_a_database_add_their_rows_once(cluster):
    script = """
import sqlite3, sys
open("ran.log", "a").write(sys.argv[1] + "\\n")
with sqlite3.connect("db", timeout=60) as db:
    db.execute("create table if not exists t(x)")
    if sys.argv[1] != "b":
        db.execute("insert into t values(?)", sys.argv[1:])
"""
    words = [b"a\nb\nc\n", "--workers=1", *COUNTED[:3], PYTHON, "-c", script]
    assert [resume(cluster, *words), resume(cluster, *words)] == [["a", "b", "c"], []]


def test_a_large_file_counts_by_its_time_and_a_small_one_by_its_bytes(cluster):
    write(cluster, a="x" * 3_000_000, b="small")
    make_tool(cluster, 'ln "$1" "$1.link"; rm "$1.link"; tr -cd y <"$1"')
    assert [again(cluster), again(cluster, b="small")] == [BOTH, []]
    assert again(cluster, a="x" * 1_500_000 + "y" + "x" * 1_499_999) == ["a"]


def test_a_listing_counts_but_for_the_names_that_the_batch_makes(cluster):
    write(cluster, **{"data/a_1": "1", "data/b_1": "2"})
    make_tool(cluster, 'cat data/"$1"_*; : >"data/made.$1"; [ "$1" = a ] || [ -e go ]')
    assert resume(cluster, b"a\nb\n", *COUNTED, status=1) == BOTH
    assert [again(cluster, go=""), again(cluster)] == [["b"], []]
    assert again(cluster, **{"data/a_2": "3"}) == BOTH
    assert outputs(cluster)["1.out"] == "13"


def test_fallows_own_files_do_not_count(cluster):
    write(cluster, **{"work/a": "needle", "lines": "a\nb\n"})
    run = "fallow run --each-line ../lines --output-dir out --resume -- grep -rls -e needle . -e"
    for _ in range(2):
        cluster.run("sh", "-c", f"cd work; echo $$ >run.log; {run} >>run.log 2>&1")
    assert "2 of 2 done (2 before)" in (cluster.folder / "work/run.log").read_text()


def test_outputs_count_when_they_were_made_under_another_name(cluster):
    write(cluster, a="1", b="2")
    make_tool(cluster, 'D=$(mktemp -d -p .); gzip "$1"; cp "$1.gz" $D/copy; mv $D "$1.done"; :')
    assert [again(cluster), again(cluster)] == [BOTH, []]
    (cluster.folder / "a.done/copy").unlink()
    assert again(cluster) == ["a"] and "'a.done/copy' is gone" in cluster.last.said


def test_files_that_all_lines_write_make_none_run_again_until_they_are_gone(cluster):
    make_tool(cluster, '{ flock 9; echo "$1" >last; echo "$1" >>rows; } 9>lock 2>>errors')
    assert [again(cluster), again(cluster)] == [BOTH, []]
    assert "skipping" not in cluster.last.said
    assert again(cluster, last="cut short") == []
    assert "'last', which several lines write" in cluster.last.said
    (cluster.folder / "errors").unlink()
    assert again(cluster) == []
    for empty in (os.unlink, lambda path: os.truncate(path, 1)):
        empty(cluster.folder / "rows")
        assert again(cluster) == BOTH
        assert sorted((cluster.folder / "rows").read_text()[-4:].split()) == BOTH


def test_a_line_runs_again_if_one_that_has_left_the_list_overwrote_its_file(cluster):
    make_tool(cluster, 'echo "$1" >result')
    ran = [resume(cluster, lines) for lines in (b"a\n", b"a\nb\n", b"a\n")]
    assert ran[2] == ["a"] and (cluster.folder / "result").read_text() == "a\n"


def test_a_change_counts_while_it_is_only_in_a_databases_log(cluster):
    def connect():
        return contextlib.closing(sqlite3.connect(cluster.folder / "db", isolation_level=None))

    with connect() as db:
        db.executescript("pragma journal_mode=wal; create table t(x); insert into t values(1)")
    script = "import sqlite3; print(*sqlite3.connect('db').execute('select x from t').fetchone())"
    make_tool(cluster, f'{PYTHON} -c "{script}"')
    assert again(cluster, "--workers=1", *COUNTED) == BOTH
    with connect() as db:
        db.execute("select x from t").fetchall()
        assert again(cluster) == []
        db.execute("update t set x = 2")
        assert again(cluster) == BOTH and outputs(cluster)["1.out"] == "2\n"


@pytest.mark.parametrize("ending", ["exit 1", "sleep 1; kill -9 $PPID"])
def test_a_line_that_goes_on_from_its_checkpoint_depends_on_what_made_that(cluster, ending):
    make_tool(
        cluster,
        f"[ -e saved ] || {{ cat params >saved; mkdir once && {{ {ending}; }}; }}\n"
        "cat saved; rm saved",
    )
    write(cluster, params="1")
    if ending == "exit 1":
        resume(cluster, b"a\n", status=1)
    resume(cluster, b"a\n", "--retries=1", *COUNTED)
    assert ("1 line was cut short and started again" in cluster.last.said) == ("kill" in ending)
    assert resume(cluster, b"a\n") == []
    write(cluster, params="2")
    assert resume(cluster, b"a\n") == ["a"] and outputs(cluster) == {"1.out": "2"}


def test_a_skipped_line_runs_when_another_makes_its_input_again(cluster):
    make_tool(cluster, '[ "$1" = b ] || cp source index; cat index')
    words = ["--workers=1", *COUNTED]
    assert [again(cluster, *words, source="1"), again(cluster, *words)] == [BOTH, []]
    assert again(cluster, *words, source="2") == BOTH
    assert outputs(cluster) == {"1.out": "2", "2.out": "2"}


@pytest.mark.parametrize("use", ["cat in", "cat in; echo more >>in", "cat <>in"])
def test_an_input_that_is_edited_while_its_line_runs_is_not_taken_for_done(cluster, use):
    first, _, rest = use.partition(";")
    os.mkfifo(cluster.folder / "pause")
    write(cluster, **{"in": "old"})
    make_tool(cluster, f"{first}; [ -n \"$(cat waits)\" ] && cat pause; {rest or ':'}; :")
    write(cluster, waits="yes")
    editor = "exec 3>pause; printf newer >in"
    with subprocess.Popen(["timeout", "60", "sh", "-c", editor], cwd=cluster.folder):
        assert resume(cluster, b"a\n") == ["a"]
    with subprocess.Popen(["timeout", "1", "sh", "-c", ": >pause"], cwd=cluster.folder):
        ran = resume(cluster, b"a\n")
    if "<>" in use:
        assert "'in' changed while a line had it open for writing" in cluster.last.said
    else:
        assert ran == ["a"] and "'in' changed during the run" in cluster.last.said


def test_python_is_not_disturbed_by_new_files_beside_its_script(cluster):
    script = """
import sys, helper
open("ran.log", "a").write(sys.argv[1] + "\\n")
open(sys.argv[1] + ".result", "w").close()
import json, importlib.metadata
list(importlib.metadata.distributions(name="absent"))
try:
    from local import N
    N = importlib.import_module(f"for_{sys.argv[1]}").N if N == 4 else N
except ImportError:
    N = helper.N
print(N)
"""
    words = [*COUNTED[:3], "env", "-u", "PYTHONDONTWRITEBYTECODE", PYTHON, "main.py"]
    assert again(cluster, *words, **{"main.py": script, "helper.py": "N = 1"}) == BOTH
    assert again(cluster, *words, **{"notes.txt": "", "plot.py": "", "figures/x": ""}) == []
    assert again(cluster, *words, **{"helper.py": "N = 1"}) == []
    for name, value in (("helper.py", 22), ("local.py", 3)):
        assert again(cluster, *words, **{name: f"N = {value}"}) == BOTH
        assert outputs(cluster)["2.out"] == f"{value}\n"
    assert again(cluster, *words, **{"local.py": "N = 4 "}) == BOTH
    assert again(cluster, *words, **{"for_b.py": "N = 5"}) and outputs(cluster)["2.out"] == "5\n"


@pytest.mark.parametrize(
    "listing",
    [
        "glob.glob('*.csv')",
        "here.glob('*.csv')",
        "[p for p in (here.exists() and here.is_dir() and here.glob('*.csv')) if p.is_file()]",
        "(data := here / 'data').exists() and data.is_dir() and data.glob('*.csv')",
        "[name for name in os.listdir(here) if name.endswith('.csv')]",
    ],
)
def test_a_python_scripts_own_listing_counts(cluster, listing):
    script = (
        "import glob, os, pathlib\nhere = pathlib.Path(__file__).resolve().parent\n"
        f"found = list({listing})\nimport json\nprint(len(found))"
    )
    for count, name in enumerate(["x.csv", "y.csv"], 1):
        write(cluster, **{"main.py": script, name: "", f"data/{name}": ""})
        resume(cluster, b"a\n", *COUNTED[:3], PYTHON, "main.py")
        assert outputs(cluster) == {"1.out": f"{count}\n"}


def test_variables_count_if_the_lines_code_mentions_them(cluster):
    build(cluster, "reader", '#include <stdlib.h>\nint main() { return !getenv("DEPTH"); }')
    make_tool(cluster, './reader; echo "$SCALE"; basename "$1"; env | grep ^SIM_; bash -c f')
    write(cluster, **{"bin/basename": "#!/bin/sh\necho other"})
    (cluster.folder / "bin/basename").chmod(0o755)
    path = f"{cluster.prefix}/bin:/usr/bin:/bin"
    env = {"PATH": path, "DEPTH": "1", "SCALE": "a secret", "BASH_FUNC_f%%": "() { :; }"}
    for change, expected in [
        ({}, ["a"]),
        (
            {
                "UNRELATED": "1",
                "DEBUG": "1",
                "SSH_CLIENT": "2",
                "TERM": "3",
                "PATH": f"/absent:{path}",
            },
            [],
        ),
        ({"SCALE": "2"}, ["a"]),
        ({"DEPTH": "2"}, ["a"]),
        ({"SIM_STEPS": "2"}, ["a"]),
        ({"BASH_FUNC_f%%": "() { echo $SORT_KEY; }"}, ["a"]),
        ({"SORT_KEY": "2"}, ["a"]),
        ({"LC_COLLATE": "POSIX"}, ["a"]),
        ({"PATH": f"{cluster.folder}/bin:{path}"}, ["a"]),
    ]:
        env.update(change)
        assert resume(cluster, b"a\n", *COUNTED[:3], "bash", "tool", env=env) == expected, change
        assert b"a secret" not in (cluster.folder / "out/.fallow/records").read_bytes()


def test_a_line_that_cannot_be_watched_goes_by_the_files_that_it_names(cluster):
    build(cluster, "hide", "#include <unistd.h>\nint main() { syscall(425, 0, 0); }")
    make_tool(cluster, './hide; cat "$1"')
    assert [again(cluster, a="1", b="2"), again(cluster, b="3")] == [BOTH, ["b"]]
    assert "skipping 1 line, although not all" in cluster.last.said

    # A process can have only one watcher, so the inner cluster's workers cannot watch.
    inner = "fallow local -- fallow run --each-line names --output-dir inner --resume -- cat"
    for text, said in (("1", ""), ("1", "cannot watch system calls"), ("2", "'a' has changed")):
        write(cluster, names="a", a=text)
        fallow_run(cluster, b"x", "--output-dir=out", "--", "sh", "-c", inner)
        assert said in (cluster.folder / "out/1.err").read_text()
        assert (cluster.folder / "inner/1.out").read_text() == text


SIGNALS = """
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
static void nothing(int number) {}
static void* look(void* failures) {
  for (int i = 0; i < 5000; ++i) *(int*)failures += access("tool", F_OK) != 0;
  return 0;
}
int main() {
  int failures[2] = {0, 0};
  pthread_t other;
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = nothing}, 0);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, 0);
  pthread_create(&other, 0, look, failures);
  look(failures + 1);
  pthread_join(other, 0);
  mkfifo("pipe", 0600);
  printf("%d %d", failures[0] + failures[1], open("pipe", O_RDONLY) < 0 && errno == EINTR);
}
"""


def test_signals_interrupt_a_watched_tool_only_where_they_always_have(cluster):
    build(cluster, "signals", SIGNALS, "-pthread")
    make_tool(
        cluster,
        './signals; for i in $(seq 200); do : & [ -e tool ] || echo " lost"; done\n'
        "sh -c 'kill -STOP $$; echo ' & until grep -q '^State:.[Tt]' /proc/$!/status; do :; done\n"
        "sleep 0.1; printf .; kill -CONT $!",
    )
    resume(cluster, b"a\n", "--timeout=60s", *COUNTED)
    assert outputs(cluster) == {"1.out": "0 1.\n"}


def test_a_watched_tool_may_be_checked_for_leaks_or_traced(cluster):
    source = """
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>
static void nothing(int number) {}
int main() {
  int status = 1;
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = nothing}, 0);
  if (fork() == 0) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) != 0);
  wait(&status);
  return status != 0;
}
"""
    build(cluster, "checked", source, "-fsanitize=address")
    fallow_run(cluster, b"a\n", *COUNTED[:3], "./checked")
    assert (cluster.folder / "out/1.err").read_text() == ""


@pytest.mark.parametrize("size", [1, 2_000_000])
def test_output_that_was_overwritten_with_as_many_bytes_is_made_again(cluster, size):
    make_tool(cluster, f'head -c {size} /dev/zero | tr -c x "$1"')
    assert [again(cluster), resume(cluster, b"b\na\n"), again(cluster)] == [BOTH, [], []]
    with open(cluster.folder / "out/2.out", "r+") as output:
        output.seek(size // 2)
        output.write("x")
    assert again(cluster) == ["b"] and outputs(cluster)["2.out"] == "b" * size


def test_a_line_does_not_run_again_while_its_old_row_is_in_a_shared_file(cluster):
    make_tool(cluster, 'cat "$1" >>rows 2>>errors')
    rows, words = cluster.folder / "rows", ["--workers=1", *COUNTED]
    assert again(cluster, *words, a="a1\n", b="b1\n", errors="old") == BOTH
    for new_b, remedy, ran, expected in [
        ("b2", lambda: rows.write_text("a1\n"), ["b"], "a1 b2"),
        ("b3", rows.touch, ["b"], "a1 b2 b3"),
        ("b4", rows.unlink, BOTH, "a1 b4"),
    ]:
        write(cluster, b=new_b + "\n")
        for _ in range(2):
            assert resume(cluster, b"a\nb\n", *words, status=2) == []
            assert "rows' has what 1 line appended, such as line 2" in cluster.last.said
            assert "errors" not in cluster.last.said
        remedy()
        assert again(cluster, *words) == ran and rows.read_text().split() == expected.split()
    assert resume(cluster, b"b\n", *words, status=2) == [] and len(outputs(cluster)) == 2


def test_a_python_file_that_a_line_has_only_looked_at_goes_by_its_time(cluster):
    make_tool(cluster, "cat $(ls -t m1.py m2.py | head -1)")
    write(cluster, **{"m1.py": "one", "m2.py": "two"})
    os.utime(cluster.folder / "m1.py", (1, 1))
    assert again(cluster) == BOTH and again(cluster) == []
    os.utime(cluster.folder / "m1.py", (2**31 - 1, 2**31 - 1))
    assert again(cluster) == BOTH
