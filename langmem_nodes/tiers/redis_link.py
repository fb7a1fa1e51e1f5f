"""The connection to Redis: short waits, and a rest after a failure so that an outage does not slow every turn."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from langmem_nodes.errors import SetupError, UnavailableError
from langmem_nodes.records import digest
from langmem_nodes.settings.tiers import TierSettings
from langmem_nodes.tiers.view import Services

_PAGE = 1000


def check_installed(settings: TierSettings) -> None:
    if settings.redis_url and not find_spec("redis"):
        raise SetupError('tiers.redis_url is set, but redis is missing. Run: pip install "langmem-nodes[redis]"')


class RedisLink:
    """Use through `services.part(RedisLink)`."""

    def __init__(self, services: Services) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._settings = settings = services.settings.tiers
        self._errors = (redis.RedisError, OSError)
        self._failure, self._resting_until = "", 0.0
        try:
            self._client = redis.Redis.from_url(
                settings.redis_url or "",
                socket_timeout=settings.redis_seconds,
                socket_connect_timeout=settings.redis_seconds,
                retry=Retry(NoBackoff(), 0),
            )
        except ValueError as error:
            raise SetupError(f'tiers.redis_url is not usable: {error}. Write it as "redis://host:6379/0".') from None

    def key(self, *parts: str) -> str:
        # With the digest, no app's prefix is the start of another's keys.
        return ":".join((self._settings.redis_prefix, digest(self._settings.redis_prefix)[:4], *parts))

    @contextmanager
    def client(self, *, insist: bool = False) -> Iterator[Any]:
        """The client. With `insist`, it is tried even just after a failure."""
        if not insist and time.monotonic() < self._resting_until:
            raise UnavailableError(self._failure)
        try:
            yield self._client
        except self._errors as error:
            self._failure = f"Redis failed: {type(error).__name__}: {error}"
            self._resting_until = time.monotonic() + self._settings.redis_retry_seconds
            raise UnavailableError(self._failure) from error
        self._resting_until = 0.0

    def keys(self, start: str) -> list[bytes]:
        """Every key that starts with this text."""
        literal = "".join(f"\\{sign}" if sign in "\\*?[]" else sign for sign in start)
        with self.client(insist=True) as client:
            return sorted(set(client.scan_iter(match=f"{literal}*", count=_PAGE)))

    def delete(self, start: str) -> None:
        keys = self.keys(start)
        with self.client(insist=True) as client:
            for first in range(0, len(keys), _PAGE):
                client.delete(*keys[first : first + _PAGE])

    def close(self) -> None:
        self._client.close()
