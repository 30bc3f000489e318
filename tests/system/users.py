"""Turns a test's cluster into a site: a real munged, a root executor, and real users."""

import os

from harness import as_user, eventually, with_mounts

ANN, BOB, OLGA, GHOST = 4001, 4002, 4003, 4004
PHYSICS = 4100


def start_munged(site, name="munge"):
    key, socket = site.folder / f"{name}.key", site.folder / f"{name}.socket"
    key.write_bytes(os.urandom(128))
    key.chmod(0o600)
    files = [f"--{kind}-file={site.folder}/{name}.{kind}" for kind in ("key", "pid", "seed")]
    process = site.start(
        name, "/usr/sbin/munged", "--foreground", "--force", f"--socket={socket}", *files
    )
    eventually(socket.exists)
    process.socket = socket
    return process


def make_site(site):
    site.munged = start_munged(site)
    site.run("fallow", "keys", site.folder)
    site.common |= {"mode": "site", "munge_socket": site.munged.socket}
    site.client_config(certificate=site.folder / "cluster.crt", munge_socket=site.munged.socket)

    # Only the executor sees these accounts, so the machine's own are left alone. GHOST has none.
    accounts = {"root": 0, "ann": ANN, "bob": BOB, "olga": OLGA}
    (site.folder / "passwd").write_text(
        "".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in accounts.items())
    )
    (site.folder / "group").write_text(f"root:x:0:\nphysics:x:{PHYSICS}:ann\n")
    site.mounts = f"for name in passwd group; do mount --bind {site.folder}/$name /etc/$name; done"
    return site


def site_executor(site, name="node", before=(), mounts="", **settings):
    under = [*before, *with_mounts(site.mounts + "\n" + mounts)]
    return site.executor(name, under=under, scratch=site.folder / "scratch", **settings)


def fallow_as(site, uid, *words, **options):
    return site.run(*as_user(uid), "fallow", *words, **options)
