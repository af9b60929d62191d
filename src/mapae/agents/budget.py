"""One run's limits, shared by all its branches."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from mapae.config.agents import Limits
from mapae.config.models import Price
from mapae.gate.flow import Stopped
from mapae.journal.state import RunState


class Budget:
    def __init__(self, limits: Limits, state: RunState) -> None:
        self.limits = limits
        self._state = state
        self._asking = 0
        self._loading = 0
        self._worked = state.worked
        self._since = time.monotonic()

    def worked(self) -> float:
        running = 0 if self._loading else time.monotonic() - self._since
        return round(self._worked + running, 3)

    @property
    def seconds_left(self) -> float:
        return self.limits.seconds - self.worked()

    @property
    def steps_left(self) -> int:
        return self.limits.steps - self._state.model_usage.model_calls - self._asking

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        if not self._loading:
            self._worked += time.monotonic() - self._since
        self._loading += 1
        try:
            yield
        finally:
            self._loading -= 1
            self._since = time.monotonic()

    @contextmanager
    def step(self) -> Iterator[None]:
        """Holds a step while the model answers, so that parallel branches cannot overdraw."""
        if self.steps_left <= 0:
            raise Stopped("max_steps", f"Stopped at the limit of {self.limits.steps} steps.")
        self.check()
        self._asking += 1
        try:
            yield
        finally:
            self._asking -= 1

    def tokens_left(self, price: Price | None) -> int:
        usage, limits = self._state.model_usage, self.limits
        left = limits.tokens - usage.tokens
        if limits.cost and price and price.output:
            left = min(left, int((limits.cost - usage.cost) / price.output * 1e6) + 1)
        return left

    def check(self) -> None:
        usage, limits = self._state.model_usage, self.limits
        if usage.tokens >= limits.tokens:
            raise Stopped("token_limit", f"Stopped at the limit of {limits.tokens:,} tokens.")
        if limits.cost and usage.cost >= limits.cost:
            raise Stopped("cost_limit", f"Stopped at the cost limit of {limits.cost:g}.")
        self.check_time()

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            raise Stopped("timeout", f"Stopped at the limit of {self.limits.seconds:g} seconds.")
