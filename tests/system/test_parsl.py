"""The Parsl executor."""

import pytest

from adapters import MISHAP, current_python, offline  # noqa: F401
from test_python import package, run  # noqa: F401

pytestmark = pytest.mark.root


def test_a_workflow_outlasts_a_crash_and_a_reclaim(offline):  # noqa: F811
    script = """
    import parsl, fallow.parsl
    @parsl.python_app
    def square(n, parsl_resource_specification={}):
        if n in (5, 15):
            mishap("crash" if n == 5 else "reclaim")
        return n * n
    @parsl.python_app
    def total(inputs=()):
        return sum(inputs)
    @parsl.bash_app
    def save(number, outputs=()):
        return f"echo {number} >{outputs[0]}"
    @parsl.bash_app
    def fail():
        return "exit 3"

    executor = fallow.parsl.FallowExecutor(label="idle", max_workers=2, memory="1G")
    with parsl.load(parsl.Config([executor], retries=1)):
        saved = save(total(inputs=[square(n) for n in range(20)]), outputs=[parsl.File("sum")])
        print(open(saved.outputs[0].result()).read().strip(), os.path.exists("crash"))
        print(repr(square("x").exception())[:9], fail().exception().exitcode)
        print(square(1, parsl_resource_specification={"cores": 2}).exception())
    print(subprocess.check_output(["fallow", "leases", "--json"], text=True))
    """
    printed = run(offline, MISHAP + script, current_python()).stdout.decode().splitlines()
    assert printed[:2] == [f"{sum(n * n for n in range(20))} True", "TypeError 3"]
    assert "cores_per_worker" in printed[2] and printed[3] == "[]"
