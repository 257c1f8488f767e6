"""Timelines drawn by hand, in microseconds."""

from dataclasses import replace

from pytest import approx

from perfmodel.timeline.timeline import Call, DeviceCommand, NamedRange, Timeline

US = 1e-6


def call(kind, start, end, name=None, **more):
    return Call(name or kind, kind, start * US, end * US, **more)


def command(kind, start, end, name=None, **more):
    return DeviceCommand(name or kind, kind, start * US, end * US, **more)


def kernel(start, end, name="k", **more):
    return command("launch", start, end, name, **more)


def named(name, start, end, thread=0):
    return NamedRange(name, start * US, end * US, thread)


def drawn(end, calls=(), commands=(), ranges=()):
    """A command's `call` is a place in `calls` as given."""
    order = sorted(range(len(calls)), key=lambda place: calls[place].start_s)
    places = {old: new for new, old in enumerate(order)}
    commands = [replace(one, call=places.get(one.call)) for one in commands]
    return Timeline(
        tuple(calls[place] for place in order),
        tuple(sorted(commands, key=lambda one: one.start_s)),
        end * US,
        ranges=tuple(sorted(ranges, key=lambda one: one.start_s)),
        source="drawn",
    )


def micro(*values):
    return approx(values[0] * US if len(values) == 1 else tuple(value * US for value in values))


def in_micro(breakdown):
    """The causes that have any time."""
    return {cause: round(seconds / US, 3) for cause, seconds in breakdown.items() if seconds > 1e-12}
