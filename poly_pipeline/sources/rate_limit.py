"""One request budget for each service: shared by a process's threads, or through Redis by every worker."""

from collections.abc import Callable
from functools import cache

from pyrate_limiter import Limiter, Rate, RedisBucket

from poly_pipeline.base.errors import PipelineError


@cache
def request_budget(
    key: str, documented: tuple[int, int], max_rps: float | None, redis_url: str | None
) -> Callable[[], bool]:
    """Return a function that takes one request from the budget, and says whether one was left.

    `documented` is the service's own limit, as (requests, seconds). `max_rps` overrides it, and 0 means no limit.
    """
    if max_rps == 0:
        return lambda: True
    if max_rps is None:
        rate = Rate(documented[0], 1000 * documented[1])
    else:
        burst = max(1, round(max_rps / 10))
        rate = Rate(burst, round(1000 * burst / max_rps))
    if redis_url is not None:
        return _through_redis(rate, redis_url, f"poly_pipeline:{key}")
    limiter = Limiter(rate)
    return lambda: bool(limiter.try_acquire(blocking=False))


def _through_redis(rate: Rate, url: str, key: str) -> Callable[[], bool]:
    """Return such a function for a budget that is kept in Redis under `key`."""
    try:
        import redis
    except ImportError:
        raise PipelineError('POLY_CELERY_URL needs the extra: pip install ".[celery]"') from None

    @cache
    def limiter() -> Limiter:
        return Limiter(RedisBucket.init([rate], redis.Redis.from_url(url, socket_timeout=10), key))

    def take() -> bool:
        try:
            return bool(limiter().try_acquire(blocking=False))
        except redis.RedisError as error:
            cause = type(error).__name__
        raise PipelineError(f"Redis, which keeps the shared rate limit, failed ({cause}). Check POLY_CELERY_URL.")

    return take
