"""Scaling of simulated programs whose true time is known at every size, and of a real one's counts."""

import json
import math
import random
from pathlib import Path

import pytest

import perfmodel
from perfmodel.programs.scaling.forecast import forecast
from perfmodel.programs.scaling.observe import Runs, observe
from perfmodel.timeline.timeline import Call, DeviceCommand, LaunchShape, Timeline
from tests.cli import command as cli

MODEL = Path(__file__).parents[2] / "models" / "pocl-xeon.json"


class Program:
    """A host and one in-order queue. `speed` scales every time."""

    def __init__(self, speed=1.0):
        self.speed, self.now, self.free, self.calls, self.commands = speed, 0.0, 0.0, [], []

    def host(self, seconds):
        self.now += seconds * self.speed

    def call(self, name, kind, seconds, **more):
        self.calls.append(Call(name, kind, self.now, self.now + seconds * self.speed, **more))
        self.host(seconds)

    def allocate(self, nbytes):
        self.call("clCreateBuffer", "allocation", 1e-5, size_bytes=nbytes)

    def enqueue(self, name, kind, seconds, call_s=2e-6, **more):
        self.call("clEnqueue", kind, call_s)
        start = max(self.now, self.free)
        self.free = start + seconds * self.speed
        self.commands.append(DeviceCommand(name, kind, start, self.free, 0, len(self.calls) - 1, **more))

    def launch(self, name, seconds, items, nbytes, call_s=2e-6):
        self.enqueue(name, "launch", seconds, call_s, shape=LaunchShape((items,), (), (nbytes,)))

    def wait(self):
        self.call("clFinish", "wait", max(0, self.free - self.now) / self.speed + 1e-5)

    def timeline(self):
        return Timeline(tuple(self.calls), tuple(self.commands), self.now)


def solver(run, n):
    """√n iterations of a kernel whose grid is fixed."""
    run.host(0.02 + 2e-7 * n)
    run.allocate(8 * n)
    run.enqueue("write", "copy", 1e-9 * n, size_bytes=8 * n, direction="to_device")
    run.call("clBuildProgram", "build", 0.05)
    for _ in range(round(math.sqrt(n) / 4)):
        run.launch("step", 2e-5 + 4e-8 * n, 4096, 8 * n)
        run.wait()


def matmul(run, n):
    run.host(0.1)
    run.allocate(12 * n * n)
    run.launch("matmul", 1e-9 * n**3, n * n, 12 * n * n)
    run.wait()


def bitonic(run, exponent):
    run.host(0.01)
    run.allocate(4 << exponent)
    for _ in range(exponent * (exponent + 1) // 2):
        run.launch("merge", 3e-9 * 2**exponent, 2**exponent, 4 << exponent)
    run.wait()


def host_paced(run, n):
    """The host's calls set the pace at every recorded size, and the kernels do at the target."""
    run.allocate(n)
    for _ in range(100):
        run.launch("short", 1e-9 * n, n, n, call_s=2e-5)
    run.wait()


def quadratic_host(run, n):
    run.allocate(n)
    run.host(0.01 + 1e-9 * n * n)
    run.launch("once", 1e-7 * n, n, n)
    run.wait()


def generated_names(run, n):
    run.allocate(n)
    run.launch(f"fft_{n}", 1e-6 * n, n, n)
    run.wait()


def simulate(program, n, speed=1.0):
    run = Program(speed)
    program(run, n)
    return run.timeline()


def predict(program, sizes, at, noise=0.0, seed=0, model=None, unrecorded=None):
    runs, draw, warnings = Runs(), random.Random(seed), []
    for n in sizes:
        speeds = [draw.lognormvariate(0, noise) for _ in range(10)]
        runs.recorded[n] = [observe(simulate(program, n, speed)) for speed in speeds[:5]]
        runs.plain[n] = [simulate(unrecorded or program, n).end_s * speed for speed in speeds[5:]]
    (prediction,), parts, _ = forecast(runs, "n", [at], model, seed, warnings.append)
    return prediction, {part.name: part for part in parts}, warnings


DOUBLING = (1000, 2000, 4000, 8000, 16000)


@pytest.mark.parametrize(
    ("program", "sizes", "at"),
    [
        (solver, (4096, 9216, 16384, 36864, 65536), 2**20),
        (matmul, (64, 128, 256, 512), 2048),
        (bitonic, (12, 13, 14, 15, 16), 20),
        (host_paced, DOUBLING, 64000),
        (quadratic_host, DOUBLING, 64000),
        (generated_names, DOUBLING, 256000),
    ],
)
def test_planted_programs_are_predicted_far_beyond_their_runs(program, sizes, at):
    prediction, _, _ = predict(program, sizes, at, noise=0.01)
    truth = simulate(program, at)
    assert prediction.seconds == pytest.approx(truth.end_s, rel=0.06)
    assert prediction.interval[0] < truth.end_s < prediction.interval[1] < 3 * truth.end_s
    assert prediction.launches == pytest.approx(sum(one.kind == "launch" for one in truth.commands), rel=0.01)
    assert sum(prediction.breakdown.values()) == pytest.approx(prediction.seconds)


def test_the_formulas_are_the_planted_ones():
    _, parts, warnings = predict(solver, (4096, 9216, 16384, 36864, 65536), 2**20)
    assert parts["step"].count_formula == "0.25 × n^0.5"
    assert parts["step"].formula.endswith("1e-08 × n^1.5")
    assert parts["copies to the device"].bytes_formula == "8 × n"
    assert parts["start-up"].formula == "0.02 + 2e-07 × n"
    assert warnings == []


def test_intervals_hold_most_runs_on_a_noisy_machine():
    truth, draw, held, errors = simulate(matmul, 1024).end_s, random.Random(1), 0, []
    for seed in range(12):
        prediction, _, _ = predict(matmul, (64, 128, 256, 512), 1024, noise=0.12, seed=seed)
        low, high = prediction.interval
        held += sum(low < truth * draw.lognormvariate(0, 0.12) < high for _ in range(50))
        errors.append(abs(prediction.seconds / truth - 1))
        assert high < 4 * low
    assert held > 0.85 * 12 * 50
    assert sorted(errors)[6] < 0.1


def test_the_recorders_own_cost_is_taken_out():
    def loop(call_s):
        def program(run, n):
            for _ in range(n):
                run.launch("empty", 1e-6, 1, 0, call_s)
                run.wait()
            run.host(1e-4)

        return program

    prediction, _, _ = predict(loop(8e-6), (20, 40, 80, 160), 1600, unrecorded=loop(2e-6))
    assert prediction.seconds == pytest.approx(simulate(loop(2e-6), 1600).end_s, rel=0.02)


def test_work_that_hides_under_a_fixed_cost_is_allowed_for_and_an_idle_buffer_is_not():
    def program(run, n):
        run.allocate(n)
        run.launch("streams", 1e-8 * n, 64, n)
        run.launch("hides", max(2e-4, 1e-8 * n), 64, n)
        run.launch("ignores", 1e-5, 64, n)
        run.wait()

    _, parts, warnings = predict(program, DOUBLING, 256000)
    assert parts["hides"].seconds[0] == pytest.approx(2.56e-3, rel=0.01)
    assert parts["ignores"].seconds[0] == pytest.approx(1e-5, rel=0.01)
    assert "'hides' grew more slowly than its buffers" in warnings[0]


def test_a_model_slows_bytes_that_leave_the_cache_by_its_curves():
    model = perfmodel.load_model(MODEL)

    def stream(run, n):
        run.allocate(n)
        run.launch("stream", 1e-10 * n, n, n)
        run.wait()

    def rate(size):
        curves = [model.curves[f"memory.{way}"] for way in ("read", "write")]
        return sum(curve.points[curve.at_bytes.index(size)].value for curve in curves) / 2

    knots = model.curves["memory.read"].at_bytes
    prediction, _, _ = predict(stream, knots[:4], knots[-1], model=model)
    slower_s = knots[-1] * (rate(knots[-1]) - rate(knots[3]))
    assert prediction.breakdown["cache"] == pytest.approx(slower_s, rel=0.01)
    assert slower_s > 0


def test_a_parameter_that_changes_nothing_and_counts_in_steps_are_warned_of():
    assert (
        "No time grew with n" in predict(lambda run, n: matmul(run, 100), DOUBLING, 10**6, noise=0.02)[2][0]
    )

    def steps(run, n):
        for _ in range({1000: 2, 2000: 2, 4000: 30, 8000: 30, 16000: 31}[n]):
            run.launch("pass", 1e-3, 1, 8)
        run.wait()

    assert "No formula fits the count" in predict(steps, DOUBLING, 64000)[2][0]


def test_overlapping_commands_share_their_time():
    calls = Call("a", "launch", 1, 2), Call("b", "launch", 2, 3), Call("w", "wait", 3, 9)
    commands = DeviceCommand("a", "launch", 2, 8, 0, 0), DeviceCommand("b", "launch", 5, 8, 1, 1)
    seen = observe(Timeline(calls, commands, 10))
    assert [totals.seconds for totals in seen.groups.values()] == pytest.approx([4, 2])
    assert {name: s for name, s in seen.idle.items() if s} == {"start-up": 1, "launch and sync": 2, "exit": 1}


def test_a_real_program_gives_its_counts_and_its_output_stays_out_of_the_json(program, tmp_path):
    log = tmp_path / "log"
    script = 'echo noise; echo "$1 ${PERFMODEL_SPOOL:+recorded} {other}" >> "$2"; exec "$0" sized "$1"'
    done = cli.perfmodel(
        *("scale", "--over", "n=40,10,2e1", "--at", "n=160,1e6", "--repeat", 2, "-m", MODEL, "--json"),
        *("--", "sh", "-c", script, program, "{n}", log),
    )
    result = json.loads(done.stdout)
    assert [(one["at"], one["launches"], one["peak_device_bytes"]) for one in result["predictions"]] == [
        (160, 482, 512 * 160),
        (10**6, 3_000_002, 512 * 10**6),
    ]
    assert result["launches_formula"] == "2 + 3 × n"
    for one in result["predictions"]:
        assert 0 <= one["interval"][0] <= one["seconds"] <= one["interval"][1]
    assert [len(one["samples"]) for one in result["measured"]] == [2, 2, 2]
    assert [warning[:12] for warning in result["warnings"] if "outgrow the cache" in warning] == [
        "At n=1000000"
    ]
    warm_up, rounds = log.read_text().splitlines()[:3], log.read_text().splitlines()[3:]
    assert warm_up == [f"{n} recorded {{other}}" for n in (10, 20, 40)]
    assert sorted(rounds[:6]) == sorted(rounds[6:]) == sorted({*rounds})
    assert rounds[:6] != rounds[6:]


def test_the_page_gives_the_time_the_formulas_and_the_assumptions(program, capsys):
    from perfmodel.report.programs import show_scale

    show_scale(perfmodel.scale([program, "sized", "{size}"], "size", [1, 2, 4], [16], repeat=2))
    page = capsys.readouterr().out
    assert page.startswith("size=16: ")
    for phrase in ("50 launches", "8 KiB of buffers", "2 + 3 × size", "kernel cache is warm", "-m MODEL"):
        assert phrase in page


@pytest.mark.parametrize(
    ("command", "over", "at", "why"),
    [
        (["true", "{n}"], [1, 2, 2], [8], "at least 3 different sizes, and there are 2"),
        (["true", "{m}"], [1, 2, 4], [8], "has no {n}. It has {m}"),
        (["true", "{n}"], [0, 2, 4], [8], "--over: 0 is not a size"),
        (["true", "{n}"], [1, 2, 4], [math.nan], "--at: nan is not a size"),
        (["true", "{n}"], [1, 2, 4], [], "no size to predict"),
        ("true {n}", [1, 2, 4], [8], "list of the program"),
        (["true", "{n}"], [1, 2, 4], [8], "At n=1, true launched no kernel"),
        (["sh", "-c", "echo too small: {n} >&2; exit 4"], [1, 2, 4], [8], r"(?s)status 4.*too small: 1"),
    ],
)
def test_what_cannot_be_scaled_is_refused_with_the_cause(command, over, at, why):
    with pytest.raises(perfmodel.InputError, match=why):
        perfmodel.scale(command, "n", over, at)


@pytest.mark.parametrize(
    ("over", "at", "why"),
    [
        ("n=1,000,2,000", "n=9", "comma separates"),
        ("n=1,2,3", "m=9", "only one"),
        ("1,2,3", "n=9", "names no"),
    ],
)
def test_unclear_options_are_refused(over, at, why):
    assert why in cli.perfmodel("scale", "--over", over, "--at", at, "--", "true", "{n}", status=2).stderr
