"""`fallow map` and `fallow run`."""

import os
import pty
import select
import signal
import subprocess

import pytest

from harness import PATIENCE, eventually, is_alive


def write(site, **files):
    for name, text in files.items():
        (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (site.folder / name).write_text(text)
    return list(files)


def results(site, folder="out"):
    paths = (site.folder / folder).iterdir()
    return {path.name: path.read_text() for path in paths if path.name != ".fallow"}


def fallow_map(site, function, *words, **options):
    return site.run("fallow", "map", site.probe, function, *words, "--output-dir", "out", **options)


def fallow_run(site, lines, *words, **options):
    (site.folder / "lines").write_bytes(lines)
    return site.run("fallow", "run", "--each-line", "lines", *words, **options)


def test_each_result_is_written_under_its_inputs_name(cluster):
    files = {"in/a b": "one", "é,[x]": "", "[1,2]": "list", "large": "x" * 3_000_000}
    done = fallow_map(cluster, "echo", *write(cluster, **files), "--workers", "50")
    assert (done.stdout, done.said) == (b"", "")
    assert results(cluster) == {os.path.basename(name): text for name, text in files.items()}


def test_a_list_may_be_longer_than_a_command_line_and_typed_anyhow(cluster):
    names = write(cluster, **{f"in/{'n' * 200}{i}": str(i) for i in range(12_000)})
    write(cluster, **{" blank ": "kept"})
    text = "\ufeff" + "\r\n".join(names) + " \n\n \t\n blank "
    assert len(text) > os.sysconf("SC_ARG_MAX") or len(text) > 2 << 20
    fallow_map(cluster, "echo", "--files-from", "-", input=text.encode())
    expected = {os.path.basename(name): str(i) for i, name in enumerate(names)}
    assert results(cluster) == expected | {" blank ": "kept"}


def test_it_goes_past_failures_lists_them_and_resumes(cluster):
    code = cluster.compile(
        """#include <stdlib.h>
        #include <stdio.h>
        FALLOW_FUNCTION(f) {
          char kind = *(const char*)call->input;
          printf("ran %c\\n", kind);
          if (kind == 'c') abort();
          if (kind == 'f') return fallow_fail(call, "no good");
          *(char*)fallow_reply(call, 1) = kind;
          return 0;
        }""",
        "f.so",
    )
    names = [*write(cluster, a="1", b="c", c="2", d="f", e="3"), "absent"]
    command = ["fallow", "map", code, "f", *names, "--output-dir", "out"]
    said = cluster.run(*command, status=1).said
    assert results(cluster) == {"a": "1", "c": "2", "e": "3"}
    assert "b: 'f' on node failed" in said and "SIGABRT" in said and "returned 1: no good" in said
    assert "3 of 6 done, and 3 failed:\n  b\n  d\n  absent\n" in said and "--resume" in said

    write(cluster, b="4", d="5", absent="6", e="7")
    said = cluster.run(*command, "--resume").said
    assert sorted(line[-1] for line in said.splitlines() if "] ran" in line) == list("4567")
    assert "6 of 6 done (2 before)" in said
    assert "".join(text for _, text in sorted(results(cluster).items())) == "164257"


def test_retries_run_a_crashed_call_again(cluster):
    fallow_map(cluster, "flaky", *write(cluster, a="tries"), "--retries", "2")
    assert results(cluster) == {"a": "third time lucky"}


@pytest.mark.parametrize(
    "words, said",
    [
        (["x/a", "y/a"], "'x/a' and 'y/a' have one file name"),
        (["x/a", "--files-from", "list"], "'x/a' and 'y/a' have one file name"),
        (["out/b"], "would replace it"),
        (["x/a", "x/a"], "'x/a' is given twice"),
        (["x/b", "link"], "the result of 'x/b' would replace 'link'"),
        ([], "--files-from"),
        (["--files-from", "none"], "cannot read 'none'"),
        (["--files-from", "wide"], "UTF-16"),
        (["x/a", "--workers", "0"], "--workers"),
        (["x/a", "--retries", "1", "--not-repeatable"], "--retries repeats"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(site, words, said):
    write(site, **{"x/a": "1", "y/a": "2", "out/b": "3", "list": "y/a"})
    (site.folder / "wide").write_text("x/a", "utf-16-le")
    (site.folder / "link").symlink_to("out/b")
    done = fallow_map(site, "echo", *words, status=2)
    assert said in done.said and "private cluster" not in done.said
    assert results(site) == {"b": "3"}


def test_a_terminal_gets_a_bar_and_ctrl_c_releases_the_lease(cluster):
    names = write(cluster, a="1", b="1", c="3600000")
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["fallow", "map", cluster.probe, "sleep", *names, "--output-dir", "out", "--workers", "2"],
        stderr=theirs,
        cwd=cluster.folder,
        env=cluster.env,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    cluster.processes.append(process)

    def read_until(text, shown=b""):
        while text not in shown:
            assert select.select([ours], [], [], PATIENCE)[0], shown
            shown += os.read(ours, 4096)

    read_until(b"[####################----------] 2/3, 2 workers")
    process.send_signal(signal.SIGINT)
    read_until(b"2 of 3 done")
    assert process.wait(PATIENCE) == -signal.SIGINT
    assert not any(is_alive(int(pid)) for pid in results(cluster).values())
    assert set(results(cluster)) == {"a", "b"} and cluster.listing("leases") == []
    os.close(ours)
    os.close(theirs)


def test_a_map_outlasts_its_time_limit_and_a_reclaim(cluster):
    gate = cluster.folder / "gate"
    words = ["await_removal", *write(cluster, a=str(gate)), "--time-limit", "3s"]
    process = cluster.start("map", "fallow", "map", cluster.probe, *words, "--output-dir", "out")
    eventually(lambda: gate.exists() and gate.read_text())
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(4)
    cluster.executor("second")
    cluster.run("fallow", "drain", "node", "--now")
    second = eventually(lambda: gate.read_text().split()[1:])
    gate.unlink()
    assert process.wait(PATIENCE) == 0 and [results(cluster)["a"]] == second


def test_a_line_is_one_argument_and_no_shell_sees_it(cluster):
    lines = ["a b", "$(touch hacked); *", "'\" \\", "{}", " -n ", "é"]
    text = "\ufeff" + "\r\n\r\n".join(lines)
    done = fallow_run(
        cluster, text.encode(), "--in-order", "--", "printf", "<%s|%s>", "{}", "x{}{}"
    )
    assert done.stdout.decode() == "".join(f"<{line}|x{line}{line}>" for line in lines)
    assert fallow_run(cluster, b"\xff\n", "--", "echo", "end").stdout == b"end \xff\n"
    assert not (cluster.folder / "hacked").exists()


def test_a_tasks_output_is_not_mixed_with_anothers(cluster):
    script = 'for i in 1 2 3; do yes "$1" | head -n 50000; sleep 0.02; done; echo "$1" >/dev/stderr'
    done = fallow_run(cluster, b"a\nb\nc\nd\n", "--", "sh", "-c", script, "sh")
    letters = done.stdout.split()
    assert sorted(letters[::150_000]) == sorted(done.stderr.split()) == [b"a", b"b", b"c", b"d"]
    assert letters == [letter for letter in letters[::150_000] for _ in range(150_000)]


def test_exit_codes_and_output_are_kept_and_only_failures_run_again(cluster):
    script = 'echo "$1" >>log; echo out; echo err >&2; [ "$1" != kill ] || kill -9 $$; exit "$1"'
    tool = ["--", "sh", "-c", script, "sh"]
    said = fallow_run(cluster, b"0\n\n3\nkill\n", "--output-dir", "out", *tool, status=1).said
    kept = results(cluster)
    assert [kept[f"{n}.status"].split("\n")[1] for n in (1, 3, 4)] == [
        "status 0",
        "status 3",
        "status 137",
    ]
    assert (kept["3.out"], kept["3.err"]) == ("out\n", "err\n")
    assert "line 3 ('3'): 'sh' exited with status 3. See 'out/3.err'" in said and "SIGKILL" in said
    assert "1 of 3 done, and 2 failed" in said

    (cluster.folder / "log").write_text("")
    fallow_run(cluster, b"0\n\n00\n000\n", "--output-dir", "out", "--resume", *tool)
    assert sorted((cluster.folder / "log").read_text().split()) == ["00", "000"]


def test_a_tool_that_is_missing_or_hangs_fails_only_its_line(cluster):
    said = fallow_run(cluster, b"a", "--", "no-such-tool", status=1).said
    assert "cannot run no-such-tool: No such file" in said and "status 127" in said
    tool = ["--", "sh", "-c", 'echo $$ >"pid$1"; echo so far; exec sleep "$1"', "sh"]
    tool = ["--timeout", "2s", "--output-dir", "out", *tool]
    said = fallow_run(cluster, b"3600\n0\n", *tool, status=1).said
    assert "): 'sh' " in said and "timeout of 2 s" in said and "1 of 2 done" in said
    assert "status 124" in results(cluster)["1.status"] and "timeout" in results(cluster)["1.err"]
    assert results(cluster)["1.out"] == "so far\n"
    eventually(lambda: not is_alive(int((cluster.folder / "pid3600").read_text())))
    for words in ([], ["--resume", "--", "tool"]):
        fallow_run(cluster, b"a", *words, status=2)
    assert "put -- before a command" in fallow_run(cluster, b"a", "tool", status=2).said


def test_an_interrupt_is_handled_though_nobody_reads_the_output(cluster):
    (cluster.folder / "lines").write_text("999999\n")
    command = ["fallow", "run", "--each-line", "lines", "--", "seq"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, cwd=cluster.folder, env=cluster.env
    ) as process:
        cluster.processes.append(process)
        assert process.stdout.read(2) == b"1\n"
        process.terminate()
        assert process.wait(PATIENCE) == -signal.SIGTERM
