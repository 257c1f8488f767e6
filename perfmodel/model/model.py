"""A fitted model of one device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field, model_validator

from microbench.samples.records import Fingerprint
from perfmodel.model import version_1
from perfmodel.model.costs import Costs, knot_name
from perfmodel.model.findings import Findings
from perfmodel.model.specs import SPECS
from perfmodel.model.terms import assumed_costs, unit_of
from perfmodel.target import Target

# Bounded so that no product or quotient of a few of them overflows.
NonNegative = Annotated[float, Field(ge=0, lt=1e60)]
Positive = Annotated[float, Field(gt=1e-60, lt=1e30, strict=True)]
Size = Annotated[int, Field(gt=0, le=2**62)]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Coefficient(_Part):
    """One cost with its 90% interval. It is `identified` if the samples pin it to within a factor of two."""

    value: Positive
    unit: str
    interval: tuple[NonNegative, NonNegative]
    identified: bool
    fitted_range: tuple[NonNegative, NonNegative] | None = Field(
        description="The least and the greatest run time, in seconds, of the probes that it was fitted on."
    )

    def at(self, value: float) -> Coefficient:
        low, high = (bound * value / self.value for bound in self.interval)
        return self.model_copy(update={"value": value, "interval": (low, high)})


class Curve(_Part):
    """A cost at each of the sizes `at_bytes`, which are its fitted range."""

    at_bytes: tuple[Size, ...] = Field(min_length=1)
    points: tuple[Coefficient, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.points) != len(self.at_bytes) or list(self.at_bytes) != sorted(set(self.at_bytes)):
            raise ValueError("at_bytes must rise, and have one size for each of the points")
        return self


class Quality(_Part):
    """How well a family of probes is fitted, and how far its times moved together in any worker process."""

    probes: int
    median_error: NonNegative
    p90_error: NonNegative
    drift: NonNegative
    drift_known: bool = Field(default=True, description="False if no probe ran in two processes.")


class Baseline(_Part):
    """The textbook model's three rates, which are the device's headline figures."""

    launch_s: NonNegative
    copy_bytes_per_s: Positive
    memory_bytes_per_s: Positive


class Version1(_Part):
    """What a version 1 file held, before its costs were turned into today's. Nothing is priced by it."""

    costs: dict[str, Coefficient]
    curves: dict[str, Curve]
    baseline: Baseline | None


class Model(_Part):
    """What work costs on one device. A cost that is absent was not measured, and is assumed."""

    format: Literal["perfmodel-model"] = "perfmodel-model"
    version: Literal[1, 2] = 2
    fingerprint: Fingerprint
    target: Target
    generator_version: int
    costs: dict[str, Coefficient]
    curves: dict[str, Curve]
    queue_depth: Size | None = Field(
        description="Commands in flight at which the driver holds the host back; null if it never did."
    )
    held_from_bytes: dict[str, Size] = Field(
        description="For a kind of copy, the size from which the driver blocks even if asked not to."
    )
    most_launches: int = Field(ge=0, description="The longest run of launches that was measured.")
    written_baseline: Baseline | None = Field(
        default=None,
        validation_alias="baseline",
        exclude=True,
        repr=False,
        description="Follows from the costs.",
    )
    quality: dict[str, Quality]
    sentinels: dict[str, Positive] = Field(description="The seconds that a few probes took, by label.")
    warnings: tuple[str, ...] = ()
    coarse: bool = Field(default=False, description="Made from a few published figures, not from a sweep.")
    assumptions: tuple[str, ...] = Field(default=(), description="What a coarse model takes for granted.")
    findings: Findings | None = Field(default=None, description="The factor experiment's, if it was run.")
    version_1: Version1 | None = Field(default=None, repr=False)

    def coefficients(self) -> Iterator[tuple[str, Coefficient]]:
        """Every cost, with a curve's points named as in "memory.read@65536"."""
        yield from self.costs.items()
        for name, curve in self.curves.items():
            yield from zip((knot_name(name, size) for size in curve.at_bytes), curve.points, strict=True)

    @cached_property
    def table(self) -> Costs:
        """The values alone, with assumed ones for whatever is absent."""
        if self.version == 1:
            return self.migrated().table
        assumed = assumed_costs(self.fingerprint.device)
        values = assumed.values | {name: coefficient.value for name, coefficient in self.coefficients()}
        knots = assumed.knots | {name: curve.at_bytes for name, curve in self.curves.items()}
        units = self.target.compute_units
        return Costs(values, knots, assumed.on_cpu, units, self.queue_depth, self.held_from_bytes)

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def baseline(self) -> Baseline:
        launch_s, copies, memory = (
            SPECS[name].of(self.table.fresh())
            for name in ("launch_cost", "transfer_bandwidth", "memory_bandwidth")
        )
        return Baseline.model_construct(launch_s=launch_s, copy_bytes_per_s=copies, memory_bytes_per_s=memory)

    def with_values(self, values: Mapping[str, float]) -> Model:
        """A copy in which these costs are measured. One that was keeps its interval, in proportion."""
        known = dict(self.coefficients())

        def moved(name: str) -> Coefficient:
            if name in known:
                return known[name].at(values.get(name, known[name].value))
            value = values.get(name) or self.table.values[name]
            return Coefficient(
                value=value, unit=unit_of(name), interval=(value, value), identified=False, fitted_range=None
            )

        changed = {name.partition("@")[0] for name in values}
        costs = {name: moved(name) for name in values if "@" not in name}
        curves = {
            name: Curve(at_bytes=sizes, points=tuple(moved(knot_name(name, size)) for size in sizes))
            for name, sizes in self.table.knots.items()
            if name in changed
        }
        return self.replaced(costs=self.costs | costs, curves=self.curves | curves)

    def migrated(self) -> Model:
        """A version 1 model in today's terms."""
        old = dict(self.coefficients())
        values = version_1.migrated(
            {n: own.value for n, own in old.items()}, assumed_costs(self.fingerprint.device)
        )
        moved, renamed = {name: old[name].at(value) for name, value in values.items()}, version_1.RENAMED
        curves = {
            renamed.get(name, name): Curve(at_bytes=curve.at_bytes, points=points)
            for name, curve in self.curves.items()
            if (points := tuple(moved[knot] for knot in moved if knot.startswith(f"{name}@")))
        }
        # Only its warning tells a drift that was 0 from one that was not seen.
        known = not any("from one process" in warning for warning in self.warnings)
        return self.replaced(
            version=2,
            costs={renamed.get(name, name): own for name, own in moved.items() if "@" not in name},
            curves=curves,
            quality={
                name: own.model_copy(update={"drift_known": known}) for name, own in self.quality.items()
            },
            written_baseline=None,
            version_1=Version1(costs=self.costs, curves=self.curves, baseline=self.written_baseline),
        )

    def replaced(self, **fields: Any) -> Model:
        """`model_copy` would keep the cached table."""
        return Model.model_construct(
            None, **{name: getattr(self, name) for name in Model.model_fields} | fields
        )
