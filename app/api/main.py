"""The HTTP application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from anyio.to_thread import current_default_thread_limiter
from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from app.api import (
    browsers,
    classifiers,
    custom_vision,
    docs,
    evaluations,
    insight,
    keys,
    labels,
    metrics,
    nights,
    predictions,
    problems,
    production,
    samples,
    schedules,
    versions,
    webhooks,
)
from app.api.admission import Admission
from app.api.guard import Guard
from app.api.observer import REQUEST_ID, Observer
from app.api.parameters import refuse_unknown_parameters
from app.console import pages
from app.operations.evaluation import Working
from app.service import Service


def create_api(service: Service, admin_key: str) -> ASGIApp:
    admission = Admission(service.settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # A thread for every request that can be admitted, so that one kind never waits for another's.
        current_default_thread_limiter().total_tokens += admission.most_requests
        yield

    api = FastAPIOffline(  # the page where users paste a key loads no script from another host
        title="Nightschool",
        version=version("nightschool"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        static_url=docs.ASSETS,
        servers=[{"url": "."}],  # beside the document, wherever a proxy has put that
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    api.state.service, api.state.metrics = service, metrics.Metrics(service, admission)
    api.add_middleware(Guard, service=service, admin_key=admin_key, admission=admission)
    problems.install(api)
    api.add_exception_handler(Working, evaluations.as_progress)
    pages.install(api)
    resources = (predictions, production, samples, classifiers, labels, insight)
    admin_resources = (nights, schedules, versions, evaluations, keys, webhooks)
    for router in (keys.own_router, *(resource.router for resource in (*resources, *admin_resources))):
        api.include_router(router, dependencies=[Depends(refuse_unknown_parameters)])
    for router in (metrics.router, docs.router, browsers.router):
        api.include_router(router)
    custom_vision.install(api)

    @api.get("/healthz", tags=["health"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/readyz", tags=["health"])
    def readiness() -> dict[str, str]:
        """The port opens only after the versions are loaded, so what is left to check is the store."""
        with service.store.read() as connection:
            connection.exec_driver_sql("SELECT 1 FROM classifiers LIMIT 1").all()
            service.store.database.require_writable(connection)
        return {"status": "ready"}

    return Observer(_for_origins(api, service.settings.cors_origins), api.state.metrics)


def _for_origins(api: ASGIApp, origins: str) -> ASGIApp:
    """Outermost, so that a preflight needs no key, and a web app can read every error."""
    if not origins:
        return api
    return CORSMiddleware(
        api,
        allow_origins=origins.split(","),
        allow_methods=["*"],
        allow_headers=["*"],
        allow_private_network=True,  # a server on the shop's own network is the usual case
        expose_headers=[REQUEST_ID, "Retry-After"],
    )
