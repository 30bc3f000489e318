"""Inference with a model that each worker loads once: inference.py MODEL.npz INPUTS.npy LABELS.npy

The model is a perceptron with one hidden layer: the arrays w1, b1, w2 and b2. Put your own
framework's calls in `load` and `classify`. With no arguments it makes up a model and its inputs.
"""

import os
import sys
import tempfile
from typing import Any

import numpy
from numpy.typing import NDArray

import fallow

BATCH = 256
model: dict[str, NDArray[Any]] = {}


def load(path: str) -> None:
    model.update(numpy.load(path))
    print(f"loaded {os.path.basename(path)}")


def classify(batch: NDArray[Any]) -> Any:
    hidden = numpy.maximum(batch @ model["w1"] + model["b1"], 0)
    return (hidden @ model["w2"] + model["b2"]).argmax(axis=1)


def main(model_file: str, input_file: str, label_file: str) -> None:
    inputs = numpy.load(input_file, mmap_mode="r")
    batches = (numpy.array(inputs[at : at + BATCH]) for at in range(0, len(inputs), BATCH))
    with fallow.Executor(4, initializer=load, initargs=[os.path.abspath(model_file)]) as executor:
        labels = numpy.concatenate(list(executor.imap(classify, batches)))
    numpy.save(label_file, labels)
    print(f"{len(labels)} inputs, by class: {numpy.bincount(labels)}")


def demonstrate() -> None:
    random = numpy.random.default_rng(1)
    shapes = {"w1": (64, 128), "b1": (128,), "w2": (128, 10), "b2": (10,)}
    # Here, since the nodes may not share /tmp.
    with tempfile.TemporaryDirectory(dir=".") as folder:
        files = [os.path.join(folder, name) for name in ("model.npz", "inputs.npy", "labels.npy")]
        numpy.savez(files[0], **{name: random.normal(size=size) for name, size in shapes.items()})
        numpy.save(files[1], random.normal(size=(10_000, 64)))
        main(*files)


if __name__ == "__main__":
    if len(sys.argv) not in (1, 4):
        sys.exit(__doc__)
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        demonstrate()
