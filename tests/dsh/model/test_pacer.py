import pytest

from dsh_a2a.dsh.model.pacer import Pacer


class Transport:
    def __init__(self, *, is_closed=False):
        self.is_read, self._is_closed = True, is_closed

    def is_closing(self):
        return self._is_closed

    def pause_reading(self):
        self.is_read = False

    def resume_reading(self):
        self.is_read = True


class Timers(list):
    """Stands in for the event loop."""

    def call_later(self, *timer):
        self.append(timer)

    def run(self):
        """The seconds until the last has fired."""
        seconds = 0
        while self:
            [(delay, callback, *arguments)] = self
            self.clear()
            seconds += delay
            callback(*arguments)
        return seconds


def test_replies_are_read_together_and_later_the_more_there_are():
    pacer = Pacer(timers := Timers())
    for count, seconds in ((500, 0.25), (16, 0.125), (2, 0.05)):
        closed, *others = transports = [Transport(is_closed=not index) for index in range(count)]
        for transport in transports:
            pacer.pause(transport)
        assert not any(transport.is_read for transport in transports)
        assert timers.run() == pytest.approx(seconds)
        assert all(transport.is_read for transport in others)
        assert not closed.is_read
