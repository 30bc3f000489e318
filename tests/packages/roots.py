"""Fresh systems to install into, and the jobs that a new user would run there."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from harness import MPIRUN, ROOT, as_user, with_mounts

HOUR = 3600
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def run(*command, **options):
    words = [str(word) for word in command]
    options |= dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=HOUR)
    done = subprocess.run(words, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


def inside(root, script, uid=0, is_online=False):
    """With nothing of this machine but its kernel. What it starts ends with it."""
    mounts = f"""mount --rbind {root} {root}; cd {root}; mkdir -p proc sys dev old
        mount -t proc proc proc; mount --rbind /sys sys; mount --rbind /dev dev
        {"" if is_online else "ip link set lo up"}
        pivot_root . old; cd /; hash -r; umount -l /old"""
    namespaces = ["unshare", "--pid", "--fork", "--kill-child"] + ["--net"] * (not is_online)
    become = as_user(uid) if uid else []
    command = [*namespaces, *with_mounts(mounts), *become, "sh", "-ec", "cd /tmp\n" + script]
    env = {"PATH": SYSTEM_PATH, "HOME": "/tmp", "DEBIAN_FRONTEND": "noninteractive"}
    return run(*command, env=env)


def readme_job():
    """A script that builds and runs the README's example, which prints "idle cores"."""
    readme = (ROOT / "README.md").read_text()
    blocks = dict(reversed(re.findall(r"^```(\w+)\n(.*?)^```", readme, re.M | re.S)))
    files = {"text.c": blocks["c"], "hello.cpp": blocks["cpp"]}
    script = "".join(f"cat >{name} <<'END'\n{text}END\n" for name, text in files.items())
    return script + "".join(re.findall(r"^\$ (.*\n)", blocks["console"], re.M))


PYTHON_JOB = """python3 -c '
import fallow
with fallow.Executor(2) as executor:
    print("sum", sum(executor.map(lambda n: n * n, range(10))))'
"""
TOOL_JOB = "printf 'a\\nb\\n' | fallow run --each-line - --in-order -- echo line {}\n"


def group_job(compiler, code):
    """A script that builds and runs the manual's group function, which prints "10"."""
    source = re.search(r"^```c\n(.*?)^```", (ROOT / "docs/groups.md").read_text(), re.M | re.S)[1]
    return f"""cat >total.c <<'END'\n{source}END
        {compiler} -shared total.c -o {code}
        fallow local --cores 4 -- fallow invoke {code} total --group 4 </dev/null\n"""


# Wants $EXAMPLES and $WASM2C. It fails if an MPI module prints other than its native build.
MODULE_JOB = f"""fallow image build "$EXAMPLES/kernels" --kind wasm --output oci:kernels
    echo 64 | fallow invoke oci:kernels matmul
    mpicc -O2 "$EXAMPLES/jacobi_mpi.c" -lm -o jacobi
    fallow-mpicc -O2 "$EXAMPLES/jacobi_mpi.c" -o jacobi.wasm
    {" ".join(MPIRUN)} -np 2 ./jacobi 40 20 >native
    FALLOW_WASM_CACHE=$PWD/cache {" ".join(MPIRUN)} -np 2 fallow-wasm jacobi.wasm 40 20 >module
    grep sweep native; cmp native module
""" + group_job(
    "fallow-mpicxx -x c++", "total.wasm"
)


def debian_root(folder):
    """From the mirror, and of the release, that this machine uses."""
    target = ["apt-get", "indextargets", "--format=$(REPO_URI) $(CODENAME)", "Label: Debian"]
    mirror, release = run(*target).split()[:2]
    run("debootstrap", "--variant=minbase", release, folder, mirror)
    return Path(folder)


def dev(*words):
    return run(ROOT / "dev", *words, env=os.environ | {"FALLOW_DEPS": ""})


def clone(folder):
    """The last commit, from a git URL."""
    shutil.rmtree(folder, ignore_errors=True)
    run("git", "clone", "--quiet", f"file://{ROOT}", folder)
    return folder
