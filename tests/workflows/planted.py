"""Models with known costs: those typical of a device, with some of them multiplied."""

from microbench.device import DeviceInfo
from microbench.samples.records import Fingerprint
from perfmodel.calibration.probes import FAMILIES
from perfmodel.model.model import Coefficient, Curve, Model, Quality
from perfmodel.model.terms import CURVES, assumed_costs, unit_of
from perfmodel.target import GENERATOR_VERSION, target_for

DEVICE = DeviceInfo(
    "planted", "", "", "", "1", "cpu", 2, 2000, 8, 256, 1 << 15, 1 << 34, 1 << 32, 0, True, True
)


def planted(factor=1.0, of=("",), *, drift=0.02, families=FAMILIES, values=None):
    """Each time whose name starts with one of `of` is `factor` times the typical one."""
    knots = {name: (4, 1 << 20, 1 << 28) for name, term in CURVES.items() if term.on_cpu}
    typical = assumed_costs(DEVICE, knots).values | (values or {})

    def coefficient(name):
        unit = unit_of(name)
        value = typical[name] * (factor if name.startswith(of) and unit.startswith("s") else 1)
        return Coefficient(
            value=value, unit=unit, interval=(value, value), identified=True, fitted_range=None
        )

    return Model(
        fingerprint=Fingerprint(DEVICE, "", 2, "", {}),
        target=target_for(DEVICE),
        generator_version=GENERATOR_VERSION,
        costs={name: coefficient(name) for name in typical if "@" not in name},
        curves={
            name: Curve(at_bytes=sizes, points=[coefficient(f"{name}@{size}") for size in sizes])
            for name, sizes in knots.items()
        },
        queue_depth=None,
        held_from_bytes={},
        most_launches=10_000,
        quality={
            name: Quality(
                probes=9, median_error=0.02, p90_error=0.1, drift=drift or 0, drift_known=drift is not None
            )
            for name in families
        },
        sentinels={},
    )
