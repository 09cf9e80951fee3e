"""Figures for Prometheus. None of them names a person or holds their words."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fireside.chat.generation.admission import Admission
from fireside.engine_api.messages import Usage
from fireside.worker.supervisor import Supervisor

# Fields of the engine's Status.
_LEVELS = {
    "running": "Requests that hold cache pages.",
    "waiting": "Requests that wait for room.",
    "pool_tokens": "The size of the device's cache.",
    "active_tokens": "Cache held by running requests.",
    "cached_tokens": "Cache kept on the device for later.",
    "host_cache_bytes": "Cache kept in main memory.",
    "disk_cache_bytes": "Cache kept on disk.",
}
_TOTALS = {
    "generated_tokens": "Tokens written since the model was loaded.",
    "read_tokens": "Prompt tokens read since the model was loaded.",
    "reused_tokens": "Prompt tokens found in the cache since the model was loaded.",
}
_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
_SPEEDS = (1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000)


class Metrics(Collector):
    def __init__(self, supervisor: Supervisor, admission: Admission) -> None:
        self._supervisor, self._admission = supervisor, admission
        self.registry = own = CollectorRegistry()
        own.register(self)
        self.requests = Counter("fireside_api_requests", "Answers begun.", ["route", "status"], registry=own)
        self._first_token = Histogram(
            "fireside_api_first_token_seconds", "Queue and prompt, for each reply.", buckets=_SECONDS, registry=own
        )
        self._speed = Histogram(
            "fireside_api_tokens_per_second", "Speed of each reply after its first.", buckets=_SPEEDS, registry=own
        )

    def note_reply(self, usage: Usage) -> None:
        self._first_token.observe(usage.first_token_seconds)
        if usage.tokens_per_second:
            self._speed.observe(usage.tokens_per_second)

    def collect(self) -> Iterator[Metric]:
        state = self._supervisor.state
        yield GaugeMetricFamily("fireside_model_ready", "1 while a model is loaded.", int(state.phase == "ready"))
        yield GaugeMetricFamily("fireside_open_replies", "Open replies, the page's too.", self._admission.total())
        yield GaugeMetricFamily("fireside_engine_resident_bytes", "Its memory.", self._supervisor.resident_bytes())
        for family, fields in ((GaugeMetricFamily, _LEVELS), (CounterMetricFamily, _TOTALS)):
            for name, meaning in fields.items():
                yield family(f"fireside_engine_{name}", meaning, getattr(state.engine, name) if state.engine else 0)
