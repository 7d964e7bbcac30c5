import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from console.trends import forecast, series
from console.trends.series import DAY, Basis, Point
from keywatch.formats import NewerFormat

NOW = 1_800_000_000
OLD, NEW, FILE = Basis("live", "Redis 7.0.15"), Basis("live", "Redis 8.2.1"), Basis("file", "Redis 8.2.1")


def daily(values, bases=None):
    bases = bases or [NEW] * len(values)
    days = range(len(values) - 1, -1, -1)
    return [Point(NOW - age * DAY, size, size, basis) for age, size, basis in zip(days, values, bases, strict=True)]


def days_to(limit, points, measure="bytes"):
    line = forecast.steady_line(points, NOW, measure)
    at = line and line.reaches(limit)
    return at and (at.timestamp() - NOW) / DAY


def test_steady_growth_gives_the_day_of_crossing():
    assert days_to(5000, daily([3700, 3800, 3900, 4000, 4100])) == pytest.approx(9)


def test_noise_around_a_trend_moves_the_forecast_little():
    chance = random.Random(1)
    assert days_to(5000, daily([3000 + 50 * day + chance.randint(-60, 60) for day in range(21)])) == pytest.approx(
        20, 0.15
    )


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([4000, 4300, 4600], id="too short"),
        pytest.param([4000] * 10, id="flat"),
        pytest.param([4900, 4800, 4700, 4600], id="shrinking"),
        pytest.param([4000, 4000, 4000, 4900, 4900, 4900], id="one jump"),
        pytest.param([4000, 4001, 4002, 4003, 4004, 4900], id="a jump at the end"),
        pytest.param([3000, 4800, 3100, 4900, 3200, 4700, 3300, 4900], id="erratic"),
        pytest.param([*range(3000, 4900, 100), *[4900] * 8], id="levelled off"),
        pytest.param([4000, 4001, 4002, 4003, 4004], id="too far off"),
    ],
)
def test_there_is_no_forecast_that_the_history_does_not_support(values):
    assert days_to(5000, daily(values)) is None


def test_noise_alone_is_hardly_ever_a_forecast():
    chance = random.Random(2)
    histories = [daily([4500 + chance.randint(-300, 300) for _ in range(20)]) for _ in range(300)]
    assert sum(days_to(5000, points) is not None for points in histories) <= 3


def test_many_scans_in_one_day_are_no_history():
    assert days_to(5000, [Point(NOW - hour * 3600, 4900 - 10 * hour) for hour in range(24, -1, -1)]) is None


def test_a_new_trend_after_a_remedy_is_forecast_from_its_own_days():
    assert days_to(5000, daily([*range(3000, 5000, 100), *range(1000, 2600, 200)])) == pytest.approx(13)


def test_an_old_history_says_nothing_of_today():
    points = daily([3700, 3800, 3900, 4000, 4100])
    assert forecast.steady_line(points, NOW + 60 * DAY) is None
    assert forecast.growth(points, NOW + 60 * DAY) is None


def test_an_upgrade_is_neither_growth_nor_hides_it():
    bases = [OLD] * 4 + [NEW] * 4
    assert forecast.growth(daily([1000] * 4 + [1500] * 4, bases), NOW) == 0
    growing = daily([1000, 1100, 1200, 1300, 900, 1000, 1100, 1200], bases)
    assert forecast.growth(growing, NOW) == pytest.approx(100)
    assert days_to(2000, growing) == pytest.approx(8)
    assert forecast.growth(daily([1000, 1500], [OLD, NEW]), NOW) is None


def test_files_and_live_scans_are_never_subtracted():
    assert forecast.growth(daily([1000, 1400] * 4, [NEW, FILE] * 4), NOW) == 0
    assert forecast.growth(daily([1000, 1100, 1200, 9000], [NEW, NEW, NEW, FILE]), NOW) == pytest.approx(100)


def test_counts_are_compared_across_versions():
    assert days_to(5000, daily([3800, 3900, 4000, 4100], [OLD, OLD, NEW, FILE]), "amount") == pytest.approx(9)


@given(st.lists(st.tuples(st.integers(0, 2**33), *[st.integers(0, 2**62)] * 2, st.sampled_from([OLD, NEW, FILE]))))
def test_a_series_reads_back_exactly(rows):
    points = [Point(*row) for row in rows]
    assert series.unpack(memoryview(series.pack(points))) == points


def test_a_newer_format_is_refused():
    with pytest.raises(NewerFormat):
        series.unpack(b"\x02" + series.pack([])[1:])


def test_twenty_years_fit_in_a_series_that_keeps_its_start_and_its_upgrade():
    points, upgrade = [], NOW + 400 * DAY
    for start in range(NOW, NOW + 7300 * DAY, 73 * DAY):
        fresh = [Point(at, at, 1, OLD if at < upgrade else NEW) for at in range(start, start + 73 * DAY, DAY)]
        points = series.merge(points, fresh)
    assert len(points) == series.MOST_POINTS
    assert points[0].at <= NOW
    assert next(point.at for point in points if point.basis == NEW) == upgrade
    assert points[-35:] == fresh[-35:]
    assert series.merge(points, fresh[-5:]) == points
