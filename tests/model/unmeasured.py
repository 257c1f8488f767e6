"""Models in which every cost is the assumed one. They need no device and no fit."""

from dataclasses import replace

from microbench.samples.fingerprint import take_fingerprint
from perfmodel.model.model import Model
from perfmodel.target import GENERATOR_VERSION, target_for
from tests.model.simulated_gpu import INFO

DEVICES = {"gpu": INFO, "cpu": replace(INFO, name="A CPU", kind="cpu", compute_units=4, vector_width=8)}


def unmeasured_model(kind="gpu", **limits):
    return Model(
        fingerprint=take_fingerprint(DEVICES[kind], {}),
        target=replace(target_for(DEVICES[kind]), **limits),
        generator_version=GENERATOR_VERSION,
        costs={},
        curves={},
        queue_depth=None,
        held_from_bytes={},
        most_launches=10**6,
        quality={},
        sentinels={},
    )
