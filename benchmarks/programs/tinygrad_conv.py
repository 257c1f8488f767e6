"""Runs two convolution layers on ten N by N pictures with tinygrad. DEV=CL selects OpenCL.

python tinygrad_conv.py N
"""

import math
import sys

import numpy as np
from tinygrad import Tensor


def main(n: int) -> int:
    random = np.random.default_rng(0)
    first, second = (Tensor(random.random((16, inputs, 3, 3), np.float32)).realize() for inputs in (3, 16))
    picture = random.random((1, 3, n, n), np.float32)
    for _ in range(10):
        features = Tensor(picture).conv2d(first, padding=1).relu().conv2d(second, padding=1).max_pool2d()
        mean = features.mean().item()
    print(f"mean {mean:g}")
    return int(not math.isfinite(mean))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
