"""One replica's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from vqalab.bundles.feature_cache import FeatureCache


class Metrics:
    """Every series has the label `replica`, since a scrape reaches any one of them."""

    def __init__(self, replica: str, views: FeatureCache) -> None:
        self._replica, self._views = replica, views
        self._registry = registry = CollectorRegistry()
        by_model = ["replica", "model"]
        self._requests = Counter(
            "vqalab_requests", "Questions, by outcome", [*by_model, "outcome"], registry=registry
        )
        self._seconds = Histogram(
            "vqalab_request_seconds",
            "From a read question to its reply",
            by_model,
            registry=registry,
        )
        sizes = [2**power for power in range(9)]
        self._batches = Histogram(
            "vqalab_batch_size", "Questions in a batch", by_model, registry=registry, buckets=sizes
        )
        self._lookups = Counter(
            "vqalab_image_cache", "Images looked up", ["replica", "result"], registry=registry
        )
        self._reported: dict[str, int] = {}
        gauge = Gauge("vqalab_image_cache_bytes", "Features kept", ["replica"], registry=registry)
        gauge.labels(replica).set_function(lambda: views.size)

    def request(self, model: str, outcome: str, seconds: float) -> None:
        self._requests.labels(self._replica, model, outcome).inc()
        self._seconds.labels(self._replica, model).observe(seconds)

    def batch(self, model: str, size: int) -> None:
        self._batches.labels(self._replica, model).observe(size)

    def text(self) -> bytes:
        for result, count in dict(self._views.counts).items():
            self._lookups.labels(self._replica, result).inc(count - self._reported.get(result, 0))
            self._reported[result] = count
        return generate_latest(self._registry)
