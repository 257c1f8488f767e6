import pytest

from microbench.base.errors import InputError
from microbench.factors.design import SPANS
from microbench.factors.stamps import Stamped, audit, check_scale, span_s

ORIGIN = 7 * 10**15
GOOD = Stamped(ORIGIN, ORIGIN + 1_000, ORIGIN + 9_000, ORIGIN + 11_000, round_trip=16_000)
SPANS_US = {"queued_to_start": 9, "queued_to_submit": 1, "submit_to_start": 8, "execution": 2, "wake_up": 5}
BAD = {
    "submit is later than start": (
        GOOD._replace(submit=GOOD.start + 5),
        {"queued_to_submit", "submit_to_start"},
    ),
    "submit is zero": (GOOD._replace(submit=0), {"queued_to_submit", "submit_to_start"}),
    "queued is zero": (GOOD._replace(queued=0), set(SPANS) - {"execution"}),
    "start is later than end": (
        GOOD._replace(end=GOOD.start - 1),
        {"queued_to_start", "execution", "wake_up"},
    ),
    "outlasts the round trip": (GOOD._replace(queued=ORIGIN - 10**9), set(SPANS) - {"execution"}),
}


def test_sound_stamps_split_the_round_trip():
    audit([GOOD])
    assert {span: span_s([GOOD] * 3, span) * 1e6 for span in SPANS} == pytest.approx(SPANS_US)


@pytest.mark.parametrize("reason", BAD)
def test_a_fault_spoils_only_the_spans_that_rest_on_it(reason):
    bad, spoiled = BAD[reason]
    for span in SPANS:
        if span in spoiled:
            with pytest.raises(InputError, match=f"3 of 4 launches.*{reason}"):
                span_s([bad, GOOD, bad, bad], span)
        else:
            assert span_s([bad] * 4, span) * 1e6 == pytest.approx(SPANS_US[span])


@pytest.mark.parametrize("reason", BAD)
def test_a_few_bad_launches_are_passed_over_and_counted(reason):
    launches = [GOOD, BAD[reason][0], GOOD]
    assert {span: span_s(launches, span) * 1e6 for span in SPANS} == pytest.approx(SPANS_US)
    with pytest.raises(InputError, match=f"1 of 3 launches.*{reason}"):
        audit(launches)


def test_a_span_too_short_for_the_clock_is_still_a_valid_sample():
    assert 0 < span_s([GOOD._replace(submit=GOOD.queued)], "queued_to_submit") <= 1e-9


def long_launch(device_ms, host_ms):
    return Stamped(ORIGIN, ORIGIN, ORIGIN, ORIGIN + int(device_ms * 1e6), int(host_ms * 1e6))


@pytest.mark.parametrize("scale", [42, 1 / 42])
def test_a_clock_in_other_units_is_refused(scale):
    with pytest.raises(InputError, match=f"{scale:.3g} times"):
        check_scale([long_launch(5 * scale, 5)] * 3)


def test_a_busy_host_is_not_taken_for_a_wrong_clock():
    assert check_scale([long_launch(5, 80), long_launch(5, 5.1), long_launch(5, 40)]) is None
