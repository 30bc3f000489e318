"""`--resume` skips only what this batch has made."""

import os

import pytest
from test_map import fallow_map, fallow_run, results, write

COUNTED = ["--output-dir", "out", "--", "./tool"]


def make_tool(site, script):
    write(site, tool=f'#!/bin/sh\necho "$1" >>ran\n{script}\n')
    (site.folder / "tool").chmod(0o755)


def resume(site, lines, *words, **options):
    """The lines that it ran."""
    write(site, ran="")
    fallow_run(site, lines, "--resume", *(words or COUNTED), **options)
    return sorted((site.folder / "ran").read_text().split())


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


def test_a_rebuilt_library_makes_every_result_again(cluster):
    names = write(cluster, a="")
    for letter in "xy":
        body = f"FALLOW_FUNCTION(f) {{ *(char*)fallow_reply(call, 1) = '{letter}'; return 0; }}"
        code = cluster.compile(body, "f.so")
        cluster.run("fallow", "map", code, "f", *names, "--output-dir", "out", "--resume")
        assert results(cluster) == {"a": letter}


def test_a_line_is_known_wherever_it_stands_in_the_list(cluster):
    make_tool(cluster, 'echo "made of $1"')
    assert resume(cluster, b"a\nb\nc\nd\n") == list("abcd")
    assert resume(cluster, b"c\nnew\na\n") == ["new"]
    made = {
        f"{number}.out": f"made of {line}\n" for number, line in enumerate(["c", "new", "a"], 1)
    }
    assert outputs(cluster) == made and "4.status" not in results(cluster)
    assert resume(cluster, b"c\nnew\na\na\n") == ["a"]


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


def test_a_line_runs_again_when_anything_that_it_names_has_changed(cluster):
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


def test_a_line_whose_script_was_edited_as_it_ran_is_not_done(cluster):
    write(
        cluster, script='echo "$1" >>ran; [ -e edited ] || { touch edited; sed -i s/x/y/ script; }'
    )
    words = ["--output-dir", "out", "--", "sh", "script"]
    assert [resume(cluster, b"a\n", *words) for _ in range(3)] == [["a"], ["a"], []]


def test_files_are_known_inside_a_shells_script(cluster):
    write(cluster, **{"in/a": "1", "in/b": "2"})
    for script in ('echo "$1" >>ran; cat "in/$1">"$1".result', "echo {} >>ran; cp in/{} {}.result"):
        words = ["--output-dir=out", "--", "sh", "-c", script, "sh", "{}"]
        assert resume(cluster, b"a\nb\n", *words) == ["a", "b"]
        write(cluster, **{"in/a": "changed"})
        assert resume(cluster, b"a\nb\n", *words) == ["a"]
        (cluster.folder / "b.result").unlink()
        assert resume(cluster, b"a\nb\n", *words) == ["b"]


def test_files_are_known_inside_lines_that_are_commands(cluster):
    write(cluster, a="1", b="2")
    lines = b"echo a >> ran; cat a>a.result\necho b >>ran; cp b b.result"
    words = ["--output-dir=out", "--", "sh", "-c"]
    assert [resume(cluster, lines, *words) for _ in range(2)] == [["a", "b"], []]
    write(cluster, a="changed")
    assert resume(cluster, lines, *words) == ["a"]
    (cluster.folder / "b.result").unlink()
    assert resume(cluster, lines, *words) == ["b"]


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


def test_files_and_programs_are_known_behind_wrappers_and_in_script_files(cluster):
    make_tool(cluster, 'id=$1; folder=in\n# unused.txt\ninner "${id}" <settings')
    inner = '#!/usr/bin/env bash\ncat - "in/$1.txt"\n'
    write(cluster, settings="", **{"bin/inner": inner, "in/a.txt": "1", "in/b.txt": "2"})
    (cluster.folder / "bin/inner").chmod(0o755)
    env = {"PATH": f"{cluster.folder}/bin:{cluster.prefix}/bin:/usr/bin:/bin"}

    def again(**changes):
        write(cluster, **changes)
        return resume(cluster, b"a\nb\n", *COUNTED[:3], "nice", "./tool", "{}", env=env)

    assert again() == ["a", "b"]
    assert again(**{"unused.txt": "x"}) == []
    assert again(**{"in/b.txt": "22"}) == ["b"]
    assert again(settings="s") == ["a", "b"]
    assert again(**{"bin/inner": inner + "printf .\n"}) == ["a", "b"]
    assert outputs(cluster) == {"1.out": "s1.", "2.out": "s22."}


def test_files_are_known_after_cd_and_through_the_shells_operators(cluster):
    write(cluster, **{"data/a/in": "0"})
    for number, script in enumerate(
        [
            'HERE="$(cd "$(dirname "$0")" && pwd)"; cat "$HERE/data/a/in"',
            'cd data || exit 1; cat "${1%.fq}/in"',
            'S=${1:?give a sample}; D=${UNSET:-data}; cat "$D/${S%%.*}/in"',
            'cd "$(dirname "$0")"; cd data; p=x/y/$1; p=${p##*/}; cat ${p%.*}/in',
        ]
    ):
        make_tool(cluster, script)
        assert [resume(cluster, b"a.fq\n"), resume(cluster, b"a.fq\n")] == [["a.fq"], []]
        write(cluster, **{"data/a/in": f"new {number}"})
        assert resume(cluster, b"a.fq\n") == ["a.fq"]
        assert outputs(cluster) == {"1.out": f"new {number}"}


def test_a_script_that_shifts_its_parameters_is_followed(cluster):
    write(cluster, **{"a.in": "0"})
    for number, script in enumerate(
        [
            'k=$1; shift 2; cat "$1.in"',
            'shift; end=$1; shift; cat "$1.$end"',
            'while [ $# -gt 1 ]; do shift; done; cat "$1.in"',
        ]
    ):
        write(cluster, **{"tool.sh": script})
        words = ["--output-dir", "out", "--", "sh", "tool.sh", "-v", "in", "{}"]
        for text in (f"first {number}", f"changed {number}"):
            write(cluster, **{"a.in": text})
            resume(cluster, b"a\n", *words)
            assert outputs(cluster) == {"1.out": text}


def test_braces_replacements_and_sourced_variables_are_followed(cluster):
    write(cluster, **{"data/a_1.in": "", "data/a_2.in": "", "settings": "# b\nexport D=data"})
    for number, script in enumerate(
        [
            'cat data/"${1%.bam}"_{1,2}.in',
            "cat {data,data/.}/a_{1,}.in 2>/dev/null; cat d{a,}ta/a_{2,3}.in 2>/dev/null; :",
            'cat "data/${1/.bam/_2.in}"',
            'cat data/"${1%.bam}"_{1..2}.in',
            "cat data/*.in",
            'n=${1//a/x}; cat "data/${n/#x.bxm/a}_2.in"',
            '. ./settings; cat "$D/${1/%.bam/_2}.in"',
        ]
    ):
        write(cluster, **{"tool.sh": script})
        for text in (f"first {number}", f"changed {number}"):
            write(cluster, **{"data/a_2.in": text})
            resume(cluster, b"a.bam\n", "--output-dir", "out", "--", "bash", "tool.sh")
            assert outputs(cluster) == {"1.out": text}, script


@pytest.mark.parametrize(
    "script",
    [
        'exec ./inner "$@"',
        "./inner $*",
        'D=data; if [ -n "$FULL" ]; then D=full; fi; cat $D/$1.txt',
        'if true; then D=data E=txt; else D=full E=fq; fi; [ -d $D ] || D=x; cat "$D/$1.$E"',
        'if false; then END=_x; fi; cat "data/$1$END.txt"',
        'F=data; F+=/$1.txt; cat "$F"',
        "export SAMPLE=$1; ./inner",
        "env SAMPLE=$1 ./inner",
        'cd "runs/$1" && sh run.sh',
        'cd runs; bash "$1/../$1.sh"',
        'R=$(dirname "$(dirname "$(readlink -f "$0")")"); cat "$R/$(basename "$PWD")/data/$1.txt"',
        'H=$(cd "$(dirname "$0")" && pwd); cat "${H%/*}/${PWD##*/}/data/$1.txt"',
        'cd bin; R=$(realpath ..); cd /; cat "$R/data/$1.txt"',
        'IFS=, read -ra F <<<"5, $1"; cat "data/${F[1]# }.txt"',
        'L="5 $1"; F=($L); cat "data/${F[1]}.txt"',
        'cd /usr; cat "$OLDPWD/data/$1.txt"',
        'R=$(false || pwd); cat "$R/data/$1.txt"',
        'D=$( cd -- "$( dirname -- "${BASH_SOURCE[0]}" )" &> /dev/null && pwd ); "$D/inner" $1',
        'D=$(cd "$(dirname "$(readlink -f "$0")")/data" >/dev/null 2>&1; pwd -P); cat $D/$1.txt',
        'S=$(basename "x/$1.fq" .fq); cat "`dirname data/x`/$S.txt"',
        'S=$(basename -s .fq "x/$1.fq"); cat "$(pwd)/data/$S.txt"',
        ': "${D:=data}"; cat "$D/$1.txt"',
        'D=(\n  full\n  data\n); cat "${D[1]}/$1.txt"',
        'L="5 $1"; set -- $L; cat "data/$2.txt"',
        'read -r n s <<<"5 $1"; cat "data/$s.txt"',
        'D="data/my folder"; cat "$D/../$1.txt"',
        'set -- x "$1"; cat "data/$2.txt"',
        './options --n 5 --sample "$1"',
        './letters -n 5 -s "$1"',
        'PATH=$PWD/bin:$PATH; reader "$1"',
        'cd data; ../bin/plain "$1"',
        'for end in md txt; do cat "data/$1.$end"; done 2>/dev/null',
        './inner b >/dev/null; ./inner \\\n  "$1"',
    ],
)
def test_branches_loops_and_what_a_script_passes_on_are_followed(cluster, script):
    inner = '#!/bin/bash\ncat "data/${SAMPLE:-$1}.txt"\n'
    programs = {"inner": inner, "bin/reader": inner, "bin/plain": '#!/bin/sh\ncat "$1.txt"\n'}
    programs["options"] = (
        "#!/bin/sh\nwhile [ $# -gt 0 ]; do case $1 in --sample) S=$2;; esac; shift 2; done\n"
        'cat "data/$S.txt"'
    )
    programs["letters"] = '#!/bin/sh\nwhile getopts n:s: x; do S=$OPTARG; done; cat "data/$S.txt"'
    write(cluster, **programs, **{"data/a.txt": "old", "data/b.txt": "", "data/c.txt": "c"})
    for name in "ac":
        write(cluster, **{f"runs/{name}/run.sh": f"cat ../../data/{name}.txt"})
        write(cluster, **{f"runs/{name}.sh": f"cat ../data/{name}.txt"})
    (cluster.folder / "data/my folder").mkdir()
    for name in programs:
        (cluster.folder / name).chmod(0o755)
    write(cluster, **{"tool.sh": f'echo "$1" >>ran\n{script}'})
    words = [b"a\nc\n", "--output-dir", "out", "--", "bash", "tool.sh"]
    assert [resume(cluster, *words), resume(cluster, *words)] == [["a", "c"], []]
    write(cluster, **{"data/a.txt": "newer"})
    assert resume(cluster, *words) == ["a"]
    assert outputs(cluster) == {"1.out": "newer", "2.out": "c"}


@pytest.mark.parametrize("command", [["sh", "-c", "{}"], ["bash", "-ec", "cd . && {}"]])
def test_a_line_that_is_a_command_is_read_as_a_script(cluster, command):
    make_tool(cluster, 'cat "data/$1.txt" | tee "$1.copy"; sh helper.sh')
    write(cluster, **{"data/a.txt": "a", "data/b.txt": "b", "data/c.txt": "c", "helper.sh": ":"})
    lines = b"./tool a\n./tool b\necho c >>ran; cd data && cat c.txt\n"

    def again(**changes):
        write(cluster, **changes)
        return resume(cluster, lines, "--output-dir", "out", "--", *command)

    assert [again(), again()] == [["a", "b", "c"], []]
    assert again(**{"data/b.txt": "B!"}) == ["b"]
    assert again(**{"data/c.txt": "C!"}) == ["c"]
    assert again(**{"helper.sh": "printf ."}) == ["a", "b"]
    assert again() == []
    assert outputs(cluster) == {"1.out": "a.", "2.out": "B!.", "3.out": "C!"}


def test_scripts_that_lead_on_without_end_hide_none_of_the_first_ones_files(cluster):
    calls = 'A="$A $1"; B="$A $B"; cd "x$1"; ./wrapper "$@" "$A" "$B"\n' * 200
    write(cluster, wrapper=f"#!/bin/sh\nexit\n{calls}", **{"a.in": "old"})
    (cluster.folder / "wrapper").chmod(0o755)
    make_tool(cluster, './wrapper "$1"; cat "$1.in"')
    assert [resume(cluster, b"a\n"), resume(cluster, b"a\n")] == [["a"], []]
    write(cluster, **{"a.in": "newer"})
    assert resume(cluster, b"a\n") == ["a"]


def test_a_resume_names_the_folder_whose_files_it_cannot_tell(cluster):
    write(cluster, **{"data/A": "", "data/a": ""})
    for name, is_told in (("$(echo $1 | tr a A)", True), ("$1", False)):
        make_tool(cluster, f'S={name}; cat "data/$S"')
        said = [fallow_run(cluster, b"a\n", "--resume", *COUNTED).said for _ in range(2)]
        assert ["cannot tell which files in 'data'" in text for text in said] == [False, is_told]


def test_a_resume_names_the_command_that_finds_a_scripts_files(cluster):
    write(cluster, names="a\n", a="")
    for name, script in {
        "sed": 'cat "$(sed -n 1p names)"',
        "find": "find . -name a",
        "read": 'read -r p <names; cat "$p"',
        "printf": 'cat "$(printf %s "$1")"',
    }.items():
        make_tool(cluster, script)
        resume(cluster, b"a\n")
        assert f"finds with {name}" in fallow_run(cluster, b"a\n", "--resume", *COUNTED).said


def test_the_columns_of_a_line_that_is_passed_on_unquoted_are_followed(cluster):
    make_tool(cluster, "sh inner.sh $1")
    for text in ("old", "newer"):
        write(cluster, **{"a.in": text}, **({"inner.sh": "cat $2.in"} if text == "old" else {}))
        resume(cluster, b"5 a\n")
        assert outputs(cluster) == {"1.out": text}


def test_a_line_whose_file_changed_as_it_ran_is_named_at_the_resume(cluster):
    make_tool(cluster, 'echo more >>"$1"')
    write(cluster, **{"a.txt": "1"})
    words = ["--resume", *COUNTED, "{}.txt"]
    assert "changed" not in fallow_run(cluster, b"a\n", *words).said
    assert "changed while it ran" in fallow_run(cluster, b"a\n", *words).said
    for _ in range(2):
        assert "changed" not in fallow_run(cluster, b"a\nb\nc\n", *words[:-1], "new-{}").said
    make_tool(cluster, 'echo other >"$1"')
    for _ in range(2):
        assert "changed" not in fallow_run(cluster, b"a\nb\nc\n", *words[:-1], "new-{}").said
