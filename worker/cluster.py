"""Taking nights from Procrastinate, beside any number of other workers."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from procrastinate import App, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Status
from psycopg import Error as DriverError

from app.errors import StoreUnavailable
from app.store.database import Store
from app.store.jobs import TASK, hand_out_nights

POLL_SECONDS = 0.5
BEATS_A_TIMEOUT = 6

log = logging.getLogger(__name__)


def take_nights(store: Store, see_through: Callable[[str], None], *, timeout_seconds: float) -> None:
    """Return or raise when the database is lost, which stops Procrastinate's worker."""
    url = store.database.engine.url
    connect = {**url.translate_connect_args(username="user", database="dbname"), **url.query}
    app = App(connector=PsycopgConnector(kwargs=connect, min_size=1, max_size=3))

    @app.task(name=TASK)
    def night(night_id: str) -> None:
        see_through(night_id)

    async def work() -> None:
        async with app.open_async():
            rescue = asyncio.create_task(_rescue(app, store, timeout_seconds))
            try:
                await app.run_worker_async(
                    delete_jobs="always",
                    listen_notify=False,
                    fetch_job_polling_interval=POLL_SECONDS,
                    update_heartbeat_interval=timeout_seconds / BEATS_A_TIMEOUT,
                    stalled_worker_timeout=timeout_seconds,
                    install_signal_handlers=False,  # it would stop the heartbeat and let the night run on
                )
            finally:
                rescue.cancel()

    try:
        asyncio.run(work())
    except (ConnectorException, DriverError) as error:
        raise StoreUnavailable(f"The queue of nights failed ({error}).") from error


async def _rescue(app: App, store: Store, timeout_seconds: float) -> None:
    """Give the nights of silent workers new jobs. Such a worker may live, and must not be able to end the new one."""

    def hand_out() -> None:
        with store.write() as connection:
            hand_out_nights(connection)

    while True:
        await asyncio.sleep(timeout_seconds / BEATS_A_TIMEOUT)
        with suppress(ConnectorException, StoreUnavailable):  # an outage, or another worker was first
            for job in await app.job_manager.get_stalled_jobs(seconds_since_heartbeat=timeout_seconds):
                await app.job_manager.finish_job(job, Status.FAILED, delete_job=True)
                log.warning("The worker of night %s fell silent", job.task_kwargs["night_id"])
            await asyncio.to_thread(hand_out)
