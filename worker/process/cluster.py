"""Taking nights from Procrastinate, beside any number of other workers."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from typing import Any

from procrastinate import App, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager
from psycopg import Error as DriverError
from psycopg.errors import RaiseException

from app.errors import StoreUnavailable
from app.store.database import Store
from app.store.engines import Postgres
from app.store.jobs import TASK, hand_out_nights

POLL_SECONDS = 0.5  # the longest that a night waits for an idle worker
BEATS_A_TIMEOUT = 6  # so that a few may be lost
# Half of the timeout passes before a worker counts as silent, and the other half while another worker watches it.
WATCHED_BEATS = BEATS_A_TIMEOUT // 2
# A worker that starts deletes the rows of those silent for this long, and so takes their jobs. No outage may do that.
FORGET_SECONDS = 7 * 24 * 3600

log = logging.getLogger(__name__)


class PatientJobManager(JobManager):
    """Procrastinate gives up on a heartbeat, or on ending a job, after one failed query. This one goes on."""

    connector: PsycopgConnector

    async def update_heartbeat(self, worker_id: int) -> None:
        try:
            await super().update_heartbeat(worker_id)
        except (ConnectorException, DriverError) as error:
            await self._reconnect("A heartbeat", error)

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        """A job that stayed with a living worker would keep its night from ever getting another."""
        while True:
            try:
                return await super().finish_job(job, status, delete_job)
            except (ConnectorException, DriverError) as error:
                if isinstance(error.__cause__, RaiseException):  # another worker has ended it
                    return None
                await self._reconnect("Ending a job", error)
                await asyncio.sleep(POLL_SECONDS)

    async def _reconnect(self, what: str, error: Exception) -> None:
        log.warning("%s failed (%s), and will be tried again", what, _cause(error))
        await self.connector.pool.drain()  # its connections may lead to a host that no longer takes writes


def take_nights(store: Store, see_through: Callable[[str], None], *, timeout_seconds: float) -> None:
    """Return or raise when the database is lost between nights, which stops Procrastinate's worker."""
    assert isinstance(store.database, Postgres)
    _hand_out(store)  # which also names the cause of an outage, where the pool would only time out
    beat_seconds = timeout_seconds / BEATS_A_TIMEOUT
    # With longer waits, the pool would back off for minutes, and stay away long after the database is back.
    connector = PsycopgConnector(
        kwargs=store.database.options, min_size=1, max_size=3, timeout=beat_seconds, reconnect_timeout=beat_seconds
    )
    app = App(connector=connector)
    app.job_manager = PatientJobManager(connector)

    @app.task(name=TASK)
    def night(night_id: str) -> None:
        try:
            see_through(night_id)
        except StoreUnavailable as error:  # if the night is still open, it gets a new job
            log.error("%s", error)

    async def work() -> None:
        asyncio.get_running_loop().set_exception_handler(_log_unless_raised_too)
        async with app.open_async():
            rescue = asyncio.create_task(_rescue(JobManager(connector), store, beat_seconds))
            try:
                await app.run_worker_async(
                    delete_jobs="always",
                    listen_notify=False,
                    fetch_job_polling_interval=POLL_SECONDS,
                    update_heartbeat_interval=beat_seconds,
                    stalled_worker_timeout=FORGET_SECONDS,
                    abort_job_polling_interval=FORGET_SECONDS,  # nights are cancelled in their own table
                    install_signal_handlers=False,  # it would stop the heartbeat and let the night run on
                )
            finally:
                rescue.cancel()

    try:
        asyncio.run(work())
    except (ConnectorException, DriverError) as error:
        raise StoreUnavailable(f"The queue of nights failed ({_cause(error)}).") from error


async def _rescue(jobs: JobManager, store: Store, beat_seconds: float) -> None:
    """Give the nights of silent workers new jobs. Such a worker may live, and must not be able to end the new one.

    After an outage every worker looks silent. So it must also stay silent while this one can reach the database.
    """
    times_seen: Counter[int | None] = Counter()  # by job, in a row
    while True:
        await asyncio.sleep(beat_seconds)
        try:
            await asyncio.to_thread(_hand_out, store)
            silence_seconds = (BEATS_A_TIMEOUT - WATCHED_BEATS) * beat_seconds
            stalled = list(await jobs.get_stalled_jobs(seconds_since_heartbeat=silence_seconds))
            times_seen = Counter({job.id: times_seen[job.id] + 1 for job in stalled})
            for job in stalled:
                if times_seen[job.id] > WATCHED_BEATS:
                    await jobs.finish_job(job, Status.FAILED, delete_job=True)
                    log.warning("The worker of night %s fell silent", job.task_kwargs["night_id"])
                    await asyncio.to_thread(_hand_out, store)
        except ConnectorException, DriverError, StoreUnavailable:  # an outage, or another worker was first
            times_seen.clear()


def _hand_out(store: Store) -> None:
    with store.write() as connection:
        store.database.require_writable(connection)
        hand_out_nights(connection)


def _log_unless_raised_too(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """When fetching a job fails, Procrastinate raises the error, and also leaves it in a future that nobody reads."""
    if not isinstance(context.get("exception"), ConnectorException):
        loop.default_exception_handler(context)


def _cause(error: Exception) -> str:
    return str(error.__cause__ or error).partition("\n")[0]
