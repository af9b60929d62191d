"""The multi-machine engine. Temporal assigns runs to workers, and epochs fence off stale ones."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import cache

import sqlalchemy as sa
from temporalio import activity
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client, TLSConfig
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from mapae.config import Config
from mapae.config.deployment import TemporalConfig
from mapae.engines.temporal_workflow import RunWorkflow
from mapae.errors import MapaeError, NotFound, StorageError, Tampered
from mapae.journal.journal import Journal
from mapae.journal.tables import runs

HEARTBEAT = timedelta(seconds=1)
RPC_TIMEOUT = timedelta(seconds=3)
"""For a request to Temporal, and for a worker to pick up a workflow task."""
SWEEP_SECONDS = 2
WAKE_AGAIN_SECONDS = 20
MAX_CONCURRENT_WAKES = 20

logger = logging.getLogger("mapae")


class TemporalEngine:
    def __init__(
        self, config: Config, journal: Journal, advance: Callable[[str], Awaitable[bool]]
    ) -> None:
        assert isinstance(config.engine, TemporalConfig)
        self._settings = config.engine
        self._tls = _tls(config, config.engine)
        self._journal = journal
        self._advance = advance
        self._queue = f"mapae-{journal.digest('task queue')[:12]}"
        """Each database has its own, so that installations can share a namespace."""
        self._client: Client | None = None
        self._connecting = asyncio.Lock()
        self._waking: set[asyncio.Task[bool]] = set()
        self._is_down = False
        self._has_looked_for_workers = False

    def wake(self, run: str) -> None:
        task = asyncio.create_task(self._signal(run))
        self._waking.add(task)
        task.add_done_callback(self._waking.discard)

    async def work(self) -> None:
        """Signal again any run that stays due, in case its signal was lost."""
        wake_at: dict[str, float] = {}
        while True:
            try:
                now, due = time.monotonic(), await self._journal.due()
                wake_at = {run: wake_at.get(run, now + SWEEP_SECONDS) for run in due}
                late = [run for run, at in wake_at.items() if at <= now]
                for start in range(0, len(late), MAX_CONCURRENT_WAKES):
                    some = late[start : start + MAX_CONCURRENT_WAKES]
                    if not all(await asyncio.gather(*map(self._signal, some))):
                        break
                    wake_at |= dict.fromkeys(some, now + WAKE_AGAIN_SECONDS)
            except StorageError as error:
                logger.error("%s", error)
            await asyncio.sleep(SWEEP_SECONDS)

    async def aclose(self) -> None:
        if self._waking:
            await asyncio.wait(self._waking)

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[None]:
        """Advance runs while the block lasts. At its end, changes in flight finish."""
        settings, self._has_looked_for_workers = self._settings, True
        try:
            client = await self._connected()
            asked = DescribeNamespaceRequest(namespace=settings.namespace)
            await client.workflow_service.describe_namespace(asked, timeout=3 * RPC_TIMEOUT)
        except (RPCError, RuntimeError, TimeoutError) as error:
            raise MapaeError(self._error_message(error)) from None
        async with Worker(
            client,
            task_queue=self._queue,
            workflows=[RunWorkflow],
            activities=[self._activity],
            workflow_runner=UnsandboxedWorkflowRunner(),
            # A frozen worker swallows one task for each poll it has open, and each costs a timeout.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(4),
            sticky_queue_schedule_to_start_timeout=RPC_TIMEOUT,
            max_concurrent_activities=settings.runs_per_worker,
            max_heartbeat_throttle_interval=HEARTBEAT,
        ):
            yield

    @activity.defn(name="advance")
    async def _activity(self, run: str) -> float | None:
        """Returns the seconds until the run is due again, if it ever is by itself."""
        heartbeats = asyncio.create_task(_send_heartbeats())
        query = sa.select(runs.c.wake_at).where(runs.c.id == run)
        try:
            await self._advance(run)
            wake_at = await self._journal.database.read(lambda c: c.scalar(query))
        except NotFound:
            return None
        except Tampered as error:
            logger.error("Run %s cannot go on: %s", run, error)
            self._journal.pubsub.send(run, error)
            return WAKE_AGAIN_SECONDS
        except Exception as error:
            # Temporal stores a failure's text, so it gets none. It tries again.
            logger.error("Run %s cannot go on for now.", run, exc_info=error)
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError("See the worker's log.", category=benign) from None
        finally:
            heartbeats.cancel()
        return None if wake_at is None else max(0.0, wake_at - time.time())

    async def _signal(self, run: str) -> bool:
        try:
            client = await self._connected()
            await client.start_workflow(
                RunWorkflow.run,
                run,
                id=f"{self._queue}-{run}",
                task_queue=self._queue,
                start_signal="wake",
                task_timeout=RPC_TIMEOUT,
                rpc_timeout=RPC_TIMEOUT,
            )
            await self._warn_if_no_worker(client)
        except (RPCError, RuntimeError, TimeoutError) as error:
            if not self._is_down:
                logger.error("%s Runs wait, and none is lost.", self._error_message(error))
            self._is_down = True
        else:
            self._is_down = False
        return not self._is_down

    async def _warn_if_no_worker(self, client: Client) -> None:
        """Warn once, since a first run would otherwise wait silently."""
        if self._has_looked_for_workers:
            return
        self._has_looked_for_workers = True
        asked = DescribeTaskQueueRequest(
            namespace=self._settings.namespace, task_queue=TaskQueue(name=self._queue)
        )
        queue = await client.workflow_service.describe_task_queue(asked, timeout=RPC_TIMEOUT)
        if not queue.pollers:
            logger.warning("No worker is connected. Runs wait until `mapae worker` is started.")

    async def _connected(self) -> Client:
        settings = self._settings
        async with asyncio.timeout(3 * RPC_TIMEOUT.seconds), self._connecting:
            self._client = self._client or await Client.connect(
                settings.temporal, namespace=settings.namespace, tls=self._tls, runtime=_sdk()
            )
        return self._client

    def _error_message(self, error: Exception) -> str:
        cause = (str(error) or "no answer").rstrip(".")[:300]
        return f"Temporal at {self._settings.temporal} cannot be used: {cause}."


@cache
def _sdk() -> Runtime:
    """Forward the SDK's logs, which would otherwise put coloured text into our JSON log."""
    to_python = LogForwardingConfig(logging.getLogger("temporalio"))
    logs = LoggingConfig(LoggingConfig.default.filter, forwarding=to_python)
    return Runtime(telemetry=TelemetryConfig(logging=logs))


async def _send_heartbeats() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT.total_seconds())
        activity.heartbeat()


def _tls(config: Config, settings: TemporalConfig) -> TLSConfig | bool:
    if isinstance(tls := settings.tls, bool):
        return tls
    try:
        ca, certificate, key = (
            config.path(name).read_bytes() if name else None
            for name in (tls.ca, tls.certificate, tls.key)
        )
    except OSError as error:
        problem = f"cannot read {error.filename}: {error.strerror}."
        raise config.error(("engine", "tls"), problem) from None
    return TLSConfig(
        server_root_ca_cert=ca,
        client_cert=certificate,
        client_private_key=key,
        domain=tls.server_name or None,
    )
