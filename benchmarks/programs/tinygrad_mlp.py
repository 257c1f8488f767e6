"""Trains a small network on a batch of N examples for ten steps with tinygrad. DEV=CL selects OpenCL.

python tinygrad_mlp.py N
"""

import math
import sys

import numpy as np
from tinygrad import Context, Tensor, nn

FEATURES, HIDDEN, CLASSES, STEPS = 64, 128, 16, 10


def main(n: int) -> int:
    random = np.random.default_rng(0)
    x = Tensor(random.random((n, FEATURES), np.float32)).realize()
    labels = Tensor(random.integers(0, CLASSES, n, np.int32)).realize()
    Tensor.manual_seed(0)
    first, second = nn.Linear(FEATURES, HIDDEN), nn.Linear(HIDDEN, CLASSES)
    optimiser = nn.optim.SGD(nn.state.get_parameters([first, second]), lr=0.01)
    with Context(TRAINING=1):
        for _ in range(STEPS):
            optimiser.zero_grad()
            loss = second(first(x).relu()).sparse_categorical_crossentropy(labels).backward()
            loss.realize(*optimiser.schedule_step())
            value = loss.item()
    print(f"loss {value:g}")
    return int(not math.isfinite(value))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
