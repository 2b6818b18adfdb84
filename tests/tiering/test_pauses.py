"""The application pauses for the pool's threads. The clocks are simulated."""

from types import SimpleNamespace

import pytest

from paddle2trt.tiering.pool import pauses


@pytest.fixture
def call(monkeypatch):
    """Return a function that has Paddle compute for some seconds, and gives the pause after it."""
    now = SimpleNamespace(wall=0.0, cpu=0.0)
    clocks = SimpleNamespace(
        monotonic=lambda: now.wall,
        process_time=lambda: now.cpu,
        sleep=lambda seconds: setattr(now, "wall", now.wall + seconds),
    )
    monkeypatch.setattr(pauses, "time", clocks)
    application = pauses.Pauses()

    def call(seconds, has_work, idle=0):
        now.wall, now.cpu = now.wall + idle + seconds, now.cpu + seconds
        start = now.wall
        application.pause(lambda: has_work)
        return now.wall - start

    return call


def test_time_is_saved_for_when_the_pool_has_work(call):
    assert max(call(2, has_work=False) for _ in range(100)) < 0.003
    assert 0.1 < call(2, has_work=True) < 0.2
    assert sum(call(2, has_work=True) for _ in range(100)) < 0.01 * 200


def test_short_calls_get_short_pauses(call):
    call(100, has_work=False)
    assert call(0.001, has_work=True, idle=60) == 0
    assert call(0.1, has_work=True) <= 0.01
