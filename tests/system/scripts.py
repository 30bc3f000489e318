"""Makes seeded Python scripts that change their state between submits.

With the argument "plain", a script runs each task where it is submitted, in a forked child so that
the task's own changes go with it. With "fallow" it uses an executor. Both print the same.
"""

import random

MODULE = """
import dataclasses, functools
RATE = 1
TABLE = {"a": 1, "rows": [1, 2]}
class Units:
    metre = 1
    def scaled(self, x):
        return x * self.metre + RATE
@dataclasses.dataclass
class Settings:
    depth: int = 1
SETTINGS = Settings()
def helper(x):
    return x + RATE
def through(x):
    return helper(x) * TABLE["a"] + SETTINGS.depth
def bump():
    global RATE
    RATE += 1000
    TABLE["rows"].append(0)
    return RATE, len(TABLE["rows"])
"""

HEAD = """
import concurrent.futures, dataclasses, decimal, enum, functools, importlib, os, pickle, sys
import typing, warnings
import own
from own import through

number, text, items, table, members = 1, "a", [1], {"k": [0]}, {1}
alias = items
model = None
class Base:
    factor = 2
    shared = []
    def value(self):
        return self.factor * number
class Child(Base):
    loaded = None
    def __init__(self, own):
        self.own = own
    def value(self):
        return super().value() + self.own
    @classmethod
    def named(cls):
        return cls.factor, cls.loaded, list(cls.shared)
@dataclasses.dataclass
class Point:
    x: int
    def moved(self):
        return self.x + number
class Pair(typing.NamedTuple):
    left: int
    right: int = 2
    def total(self):
        return self.left + self.right + number
class Colour(enum.Enum):
    RED = 1
    def shade(self):
        return self.value + number
thing = Child(1)
def inner(x):
    return x + number
def outer(x):
    return inner(x), text, list(items), repr(table), sorted(members)
def apply(function, x):
    return function(x)
def adder(n):
    return lambda x: x + n + number
closure = adder(1)
def defaulted(x, y=1):
    return x + y
def optional(x):
    try:
        return sometimes
    except NameError:
        return "absent"
def spoil(x):
    global number, fresh
    number += 100
    fresh = globals().get("fresh", 0) + 1
    items.append(x), table["k"].append(x), Base.shared.append(x)
    thing.own += 1
    Base.factor += 1
    return number, fresh, list(alias), repr(table), thing.value(), Child.named(), own.bump()
def spoil_surroundings(x):
    seen = os.getcwd(), os.environ.get("SPOILT"), warnings.filters[0][0]
    os.chdir("/")
    os.environ["SPOILT"] = "yes"
    warnings.simplefilter("error")
    return seen
def fail(x):
    raise KeyError(x + number)
def start(size):
    global model
    model = [size] * 3
    Child.loaded = size + 1
    assert number and items

class Plain(concurrent.futures.Executor):
    def __init__(self, _, initializer, initargs):
        self.start = lambda: initializer(*initargs)
    def submit(self, function, *args):
        reader, writer = os.pipe()
        future = concurrent.futures.Future()
        if (child := os.fork()) == 0:
            self.start()
            try:
                outcome = future.set_result.__name__, function(*args)
            except Exception as error:
                outcome = future.set_exception.__name__, error
            with open(writer, "wb") as file:
                pickle.dump(outcome, file)
            os._exit(0)
        os.close(writer)
        with open(reader, "rb") as file:
            method, value = pickle.load(file)
        os.waitpid(child, 0)
        getattr(future, method)(value)
        return future

if sys.argv[1] == "fallow":
    from fallow import Executor
else:
    Executor = Plain
warnings.simplefilter("ignore")
executor = Executor(2, start, [7])
futures, maps = [], []
"""

TAIL = """
for line, future in futures:
    print(line, repr(future.exception() or future.result()))
for line, results in maps:
    print(line, list(results))
executor.shutdown()
"""

CHANGES = """
number = {n}
number = {n}.5
text = "t{n}" * {n}
items.append({n})
items[0] = {n}
items = [{n}]
alias = items
table["k"].append({n})
table[{n}] = ({n}, [text])
members.add({n})
Base.factor = {n}
Child.factor = {n}
Base.shared.append({n})
thing.own = {n}
thing = Child({n})
inner = lambda x: x * {n} - number
closure = adder({n})
closure.__closure__[0].cell_contents = {n}
defaulted.__defaults__ = ({n},)
Base.value = lambda self: {n} + number
Point.moved = lambda self: self.x * {n}
sometimes = {n}
globals().pop("sometimes", None)
own.RATE = {n}
own.TABLE["a"] = {n}
own.SETTINGS.depth = {n}
own.Units.metre = {n}
own.helper = lambda x: x - {n} + number
importlib.reload(own)
decimal.getcontext().prec = {n} + 2
[future.exception() for _, future in futures]
""".strip().splitlines()

# Each is a function of one number.
TASKS = """
outer
optional
spoil
spoil_surroundings
fail
closure
defaulted
through
own.through
own.Units().scaled
adder({n})
functools.partial(apply, inner)
functools.partial(apply, lambda x: inner(x) + number)
lambda x: (thing.value(), Child(x).value(), Child.named())
lambda x: (model, Child.loaded, number, list(items))
lambda x: (alias is items, own.TABLE, own.RATE)
lambda x: (Point(x), Point(x).moved(), Colour.RED.shade())
lambda x: (Pair(x), Pair(x).total())
lambda x: [inner(y) for y in items]
lambda x: str(decimal.Decimal(1) / 7)
lambda x: eval("number + len(items)")
""".strip().splitlines()

SUBMITS = """
futures.append(({line}, executor.submit({task}, {n})))
futures.append(({line}, executor.submit(apply, {task}, {n})))
futures.append(({line}, executor.submit(lambda a, f: (a is items, f(1)), items, {task})))
maps.append(({line}, executor.map({task}, range(3))))
maps.append(({line}, executor.map({task}, range(5), chunksize=2)))
""".strip().splitlines()


def make_script(seed, steps=150):
    draw = random.Random(seed)
    lines = HEAD.splitlines()
    for _ in range(steps):
        task = draw.choice(TASKS)
        forms = [form for form in SUBMITS if task != "fail" or "map" not in form]
        # The same call again and again is what the caches are there for.
        submit = draw.choice(forms).replace("{task}", task)
        for _ in range(draw.choice([1, 1, 4])):
            for form in [*draw.sample(CHANGES, draw.randrange(3)), submit]:
                lines.append(form.format(n=draw.randrange(1, 50), line=len(lines) + 1))
    return "\n".join(lines) + TAIL
