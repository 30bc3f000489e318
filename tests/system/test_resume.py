"""`--resume` skips only what this batch has made."""

import os

from test_map import fallow_map, fallow_run, results, write

COUNTED = ["--output-dir", "out", "--", "./tool"]


def make_tool(site, script):
    write(site, tool=f'#!/bin/sh\necho "$1" >>ran.log\n{script}\n')
    (site.folder / "tool").chmod(0o755)


def resume(site, lines, *words, **options):
    """The lines that it ran."""
    log = site.folder / "ran.log"
    log.touch()
    start = log.stat().st_size
    site.last = fallow_run(site, lines, "--resume", *(words or COUNTED), **options)
    return sorted(log.read_text()[start:].split())


def outputs(site):
    return {name: text for name, text in results(site).items() if name.endswith(".out")}


def test_a_result_counts_only_for_the_code_and_the_bytes_that_made_it(cluster):
    names = write(cluster, a="one", b="two")
    fallow_map(cluster, "echo", *names)
    fallow_map(cluster, "fail", *names, "--resume", status=1)
    assert results(cluster) == {}
    assert results(cluster, "out/.fallow/replaced") == {"a": "one", "b": "two"}

    fallow_map(cluster, "echo", *names)
    write(cluster, a="ONE")
    os.utime(cluster.folder / "a", (0, 0))
    assert "2 of 2 done (1 before)" in fallow_map(cluster, "echo", *names, "--resume").said
    assert results(cluster) == {"a": "ONE", "b": "two"}

    write(cluster, **{"out/b": "t", "out/notes": "mine"})
    fallow_map(cluster, "echo", "b", "--resume")
    assert results(cluster) == {"b": "two", "notes": "mine"}


def test_a_result_that_was_overwritten_with_as_many_bytes_is_made_again(cluster):
    fallow_map(cluster, "echo", *write(cluster, a="one"))
    write(cluster, **{"out/a": "eno"})
    fallow_map(cluster, "echo", "a", "--resume")
    assert results(cluster) == {"a": "one"}


def test_a_rebuilt_library_makes_every_result_again(cluster):
    names = write(cluster, a="")
    for letter in "xy":
        body = f"FALLOW_FUNCTION(f) {{ *(char*)fallow_reply(call, 1) = '{letter}'; return 0; }}"
        code = cluster.compile(body, "f.so")
        cluster.run("fallow", "map", code, "f", *names, "--output-dir", "out", "--resume")
        assert results(cluster) == {"a": letter}


def test_a_rebuilt_dependency_makes_every_result_again(cluster):
    names = write(cluster, a="")
    body = "int k(); FALLOW_FUNCTION(f) { *(char*)fallow_reply(call, 1) = k(); return 0; }"
    folder = cluster.folder
    for letter, is_skipped in (("x", False), ("x", True), ("y", False)):
        cluster.compile(f"int k() {{ return '{letter}'; }}", "libk.so")
        if letter == "x" and not is_skipped:
            code = cluster.compile(body, "f.so", f"-L{folder}", "-lk", f"-Wl,-rpath,{folder}")
        said = cluster.run("fallow", "map", code, "f", *names, "--output-dir=out", "--resume").said
        assert results(cluster) == {"a": letter} and ("1 before" in said) == is_skipped


def test_a_line_is_known_wherever_it_stands_in_the_list(cluster):
    make_tool(cluster, 'echo "made of $1"')
    assert resume(cluster, b"a\nb\nc\nd\n") == list("abcd")
    assert resume(cluster, b"c\nnew\na\n") == ["new"]
    made = {
        f"{number}.out": f"made of {line}\n" for number, line in enumerate(["c", "new", "a"], 1)
    }
    assert outputs(cluster) == made and "4.status" not in results(cluster)
    assert resume(cluster, b"c\nnew\na\na\n") == ["a"]


def test_identical_lines_keep_their_own_results(cluster):
    make_tool(cluster, "echo $$")
    resume(cluster, b"a\n" * 6)
    before = outputs(cluster)
    assert resume(cluster, b"a\n" * 6) == [] and outputs(cluster) == before
    (cluster.folder / "out/2.status").unlink()
    assert resume(cluster, b"a\n" * 6) == ["a"]
    assert outputs(cluster) | {"2.out": before["2.out"]} == before


def test_a_line_runs_again_when_its_tool_or_its_file_has_changed(cluster):
    make_tool(cluster, 'cat "$1"')
    write(cluster, a="1", b="2")
    assert resume(cluster, b"a\nb\n") == ["a", "b"]
    write(cluster, b="22")
    assert resume(cluster, b"a\nb\n") == ["b"]
    make_tool(cluster, 'cat "$1" "$1"')
    assert resume(cluster, b"a\nb\n") == ["a", "b"]
    assert outputs(cluster) == {"1.out": "11", "2.out": "2222"}


def test_folders_of_release_0_4_resume(cluster):
    make_tool(cluster, "echo new")
    for number, (line, status) in enumerate([("a", 0), ("b", 3)], 1):
        status = f"fallow-run 1\nstatus {status}\ncommand ./tool {line}\n"
        files = {"out": "old\n", "err": "", "status": status}
        write(cluster, **{f"out/{number}.{kind}": text for kind, text in files.items()})
    assert resume(cluster, b"a\nb\n") == ["b"]
    assert outputs(cluster) == {"1.out": "old\n", "2.out": "new\n"}

    names = write(cluster, c="1", d="2")
    write(cluster, **{"mapped/c": "kept"})
    command = ["map", cluster.probe, "echo", *names, "--output-dir", "mapped", "--resume"]
    cluster.run("fallow", *command)
    assert results(cluster, "mapped") == {"c": "kept", "d": "2"}


def test_records_of_a_later_release_are_left_alone(cluster):
    write(cluster, **{"out/.fallow/records": "fallow-records 2\n", "a": "1"})
    assert "later release" in fallow_map(cluster, "echo", "a", status=2).said
    assert results(cluster) == {}


def test_an_input_that_cannot_be_read_or_stored_fails_alone(cluster):
    names = write(cluster, a="1", **{"folder/x": "", "taken": "2", "out/taken/x": ""})
    said = fallow_map(cluster, "echo", "folder/", "taken", names[0], status=1).said
    assert "1 of 3 done, and 2 failed:\n  folder/\n  taken\n" in said
    assert (cluster.folder / "out/a").read_text() == "1"


def test_a_line_runs_again_when_its_inputs_or_outputs_have_changed(cluster):
    make_tool(cluster, 'cat "$2" "${3#@}" >"$4"; echo printed; ls "$1"')
    words = [*COUNTED, "{}", "{}.cfg", "@shared", "{}.result"]
    write(cluster, **{"a/first": "", "b/first": "", "shared": "1"})
    assert resume(cluster, b"a\nb\n", *words) == ["a", "b"]
    for name in ("a.cfg", "a.result", "a/second", "out/1.out", "out/1.err"):
        write(cluster, **{name: "new"})
        assert resume(cluster, b"a\nb\n", *words) == ["a"], name
    (cluster.folder / "b.result").unlink()
    assert resume(cluster, b"a\nb\n", *words) == ["b"]
    write(cluster, shared="2")
    assert resume(cluster, b"a\nb\n", *words) == ["a", "b"]
    assert resume(cluster, b"a\nb\n", *words) == []


def test_a_tool_that_changes_its_own_file_or_a_log_does_so_once(cluster):
    make_tool(cluster, 'sed -i s/^/x/ "$1"; echo "$1" >>"$2"')
    write(cluster, a="1", b="2", log="")
    assert resume(cluster, b"a\nb\n", *COUNTED, "{}", "log") == ["a", "b"]
    assert resume(cluster, b"a\nb\n", *COUNTED, "{}", "log") == []
    write(cluster, a="3")
    assert resume(cluster, b"a\nb\n", *COUNTED, "{}", "log") == ["a"]
    assert [(cluster.folder / name).read_text() for name in "ab"] == ["x3", "x2"]


def test_files_are_known_by_a_pattern_and_from_the_directory(cluster):
    script = ["--", "sh", "-c", 'cat "$1"_R*', "sh"]
    for text in "12":
        write(cluster, a_R1=text)
        fallow_run(cluster, b"a", "--output-dir=out", "--resume", *script)
        assert outputs(cluster) == {"1.out": text}
    for folder in ("one", "two"):
        write(cluster, **{f"{folder}/lines": "x"})
        options = ["--output-dir=../out", "--resume", "--", "sh", "-c", "basename $PWD"]
        fallow_run(cluster, b"", *options, cwd=cluster.folder / folder)
        assert outputs(cluster) == {"1.out": f"{folder}\n"}


def test_files_are_known_through_mounts(cluster):
    write(cluster, **{"one/x": "1", "two/x": "2"})
    for folder, text in (("one", "1"), ("two", "2"), ("two", "22")):
        write(cluster, **{"two/x": text})
        options = ["--output-dir=out", "--resume", f"--mount={folder}:/data"]
        fallow_run(cluster, b"x", *options, "--", "cat", "/data/{}")
        assert outputs(cluster) == {"1.out": text}


def test_a_folder_that_is_in_use_or_holds_the_inputs_is_refused(cluster):
    fallow_run(cluster, b"first", "--output-dir=out", "--", "echo")
    said = fallow_run(cluster, b"out/1.out", "--output-dir=out", "--", "cat", status=2).said
    assert "its own input 'out/1.out'" in said and outputs(cluster) == {"1.out": "first\n"}
    inner = "fallow run --each-line lines --output-dir out -- true"
    fallow_run(cluster, b"x", "--output-dir=out", "--", "sh", "-c", inner, status=1)
    assert "another batch is writing" in results(cluster)["1.err"]


def test_a_map_with_other_mounts_is_done_again(cluster):
    names = write(cluster, a="one")
    for folder, is_skipped in (("A", False), ("A", True), ("B", False)):
        (cluster.folder / folder).mkdir(exist_ok=True)
        said = fallow_map(cluster, "echo", *names, "--resume", f"--mount={folder}:/ref").said
        assert ("1 before" in said) == is_skipped
