"""Collects one replica's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from vqalab.bundles.feature_cache import FeatureCache


class ReplicaMetrics:
    """Counts of a replica's requests, batches and cache lookups.

    Every series has the label `replica`, because a scrape may reach any one of the replicas.
    """

    def __init__(self, replica: str, cache: FeatureCache) -> None:
        self._replica, self._cache = replica, cache
        self._registry = registry = CollectorRegistry()
        labels = ["replica", "model"]
        self._requests = Counter(
            "vqalab_requests", "Questions, by outcome", [*labels, "outcome"], registry=registry
        )
        self._seconds = Histogram(
            "vqalab_request_seconds", "From a read question to its reply", labels, registry=registry
        )
        sizes = [2**power for power in range(9)]
        self._batch_sizes = Histogram(
            "vqalab_batch_size", "Questions in a batch", labels, registry=registry, buckets=sizes
        )
        self._lookups = Counter(
            "vqalab_image_cache", "Images looked up", ["replica", "result"], registry=registry
        )
        self._reported: dict[str, int] = {}
        """The cache's counts of hits and misses at the last scrape."""
        gauge = Gauge("vqalab_image_cache_bytes", "Features kept", ["replica"], registry=registry)
        gauge.labels(replica).set_function(lambda: cache.size)

    def record_request(self, model: str, outcome: str, seconds: float) -> None:
        self._requests.labels(self._replica, model, outcome).inc()
        self._seconds.labels(self._replica, model).observe(seconds)

    def record_batch(self, model: str, size: int) -> None:
        self._batch_sizes.labels(self._replica, model).observe(size)

    def scrape(self) -> bytes:
        """Return all the metrics in Prometheus's text format."""
        for result, count in dict(self._cache.counts).items():
            self._lookups.labels(self._replica, result).inc(count - self._reported.get(result, 0))
            self._reported[result] = count
        return generate_latest(self._registry)
