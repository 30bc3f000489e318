"""Native functions from Python. These run under `fallow local`, with two nodes of two cores."""

import os
import re
from pathlib import Path

import numpy
import pytest

import fallow

PROBE = Path(os.environ["FALLOW_PROBE"])


@pytest.fixture(scope="module")
def lease():
    with fallow.Lease(PROBE, 2, init=b"hello", environment={"COLOUR": "red"}, shared=True) as made:
        yield made


def test_anything_with_bytes_goes_in_and_comes_out(lease):
    invert = lease.function("invert")
    assert bytes(lease.function("initial")()) == b"hello"
    assert bytes(lease.function("shell")("echo $COLOUR")) == b"red\n"
    for size in (0, 3, 100_000):
        values = numpy.arange(size, dtype="int32")
        assert (numpy.frombuffer(invert(values), "int32") == ~values).all()
        for out in (numpy.empty_like(values), lease.empty(size, "int32")):
            assert invert(values, out) == values.nbytes and (out == ~values).all()
            assert invert.submit(~values, out).result() == values.nbytes and (out == values).all()
    texts = [str(i) * i for i in range(300)]
    assert [bytes(reply).decode() for reply in lease.function("echo").map(texts)] == texts


def test_an_array_in_a_leases_buffer_is_not_copied(lease):
    if lease.workers[0].transport != "shm":
        assert lease.function("scribble")("65536 0", lease.empty(65536, "uint8")) == 65536
        return
    out = lease.empty((256, 256), "uint8")
    out[:] = 0
    call = lease.function("scribble", timeout=90).submit("65536 1500", out)
    while not out.all():
        assert not call.done()
    assert not call.done(), "the function's writes show while it still runs"
    assert call.result() == out.nbytes


def test_failures_are_named(lease):
    echo = lease.function("echo")
    with pytest.raises(fallow.Error, match="returned 1: no good") as caught:
        lease.function("fail")("no good")
    assert caught.value.code is fallow.ErrorCode.FUNCTION_FAILED
    with pytest.raises(fallow.Error, match="Did you mean 'echo'"):
        lease.function("ecko")
    assert echo.submit("long", bytearray(1)).exception().code is fallow.ErrorCode.REPLY_TOO_LARGE
    assert echo(numpy.array([7], "datetime64[s]")) == numpy.int64(7).tobytes() != echo("other")
    for arguments, said in [
        ([[1, 2]], "of type list"),
        ([numpy.array([None])], "Python objects"),
        ([numpy.zeros(1, "i4,O")], "Python objects"),
        ([numpy.zeros((4, 4)).T], "ascontiguousarray"),
        (["a", b"b"], "read-only"),
    ]:
        with pytest.raises((TypeError, ValueError), match=said):
            echo(*arguments)


def test_a_guest_joins_by_token_and_a_buffer_outlives_its_lease(lease):
    with fallow.Lease.join(lease.token) as guest:
        assert guest.id == lease.id and guest.ready_workers == 2
        reply = guest.function("echo")("kept" * 100_000)
    assert bytes(reply) == b"kept" * 100_000
    with pytest.raises(fallow.Error, match="released"):
        guest.function("echo")("")


def test_every_language_has_the_same_error_codes():
    root = Path(__file__).parents[3]
    names = {code.name: code.value for code in fallow.ErrorCode}
    for header in ("common/include/fallow/error.hpp", "client/include/fallow/client.h"):
        found = re.findall(r"^  (?:FALLOW_ERROR_)?(\w+) = (\d+)", (root / header).read_text(), re.M)
        assert {name.upper(): int(value) for name, value in found} == names
