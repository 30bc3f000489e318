"""The manual's examples do what it says, and its links lead somewhere."""
import re

import pytest

from harness import ROOT
from modules import equip
from slurm import Slurm

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# test_install.py and test_c_and_fortran.py run these, which need other surroundings.
RUN_ELSEWHERE = {"README.md", "fortran.md"}
WITH_EXAMPLES = [p for p in PAGES if "```console" in p.read_text() and p.name not in RUN_ELSEWHERE]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def test_every_link_has_a_target_and_the_readme_lists_every_page():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\(([\w./]+\.md)?(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES[1:] if page.name not in PAGES[0].read_text()] == []


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, id=p.stem, marks=[pytest.mark.root] * (p.stem == "pilots"))
        for p in WITH_EXAMPLES
    ],
)
def test_a_pages_first_example_prints_what_the_page_says(site, page):
    before, example = re.search(
        r"(.*?)^```console\n(.*?)^```", page.read_text(), re.M | re.S
    ).groups()
    for text, name in re.findall(r"^```\w+\n((?:#|//|/\*) (\w+\.\w+).*?)^```", before, re.M | re.S):
        (site.folder / name).write_text(text)
    (site.folder / "examples").symlink_to(site.prefix / "share/fallow/examples")
    if page.stem == "pilots":
        Slurm(site, conf="")
    else:
        equip(site).manager()
        site.executor(cores=4)
    lines = example.splitlines()
    script = [line[2:] for line in lines if line.startswith("$ ")]
    python = 'python3() { /usr/bin/python3 "$@"; }'
    env = {
        "PKG_CONFIG_PATH": str(site.prefix / "lib/pkgconfig"),
        "PYTHONPATH": str(site.prefix / "lib/fallow/python"),
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    printed = site.run("bash", "-ec", "\n".join([python, *script]), env=env).stdout.decode()
    expected = "\n".join(line for line in lines if not line.startswith("$ "))
    assert re.fullmatch(".+".join(map(re.escape, expected.split("..."))), printed.strip(), re.S)
