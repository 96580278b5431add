"""The HTTP application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from app.api import classifiers, insight, keys, labels, nights, predictions, problems, samples, schedules, versions
from app.api.guard import DOCS_ASSETS, Guard
from app.console import pages
from app.service import Service


def create_api(service: Service, admin_key: str) -> FastAPI:
    api = FastAPIOffline(  # the page where users paste a key loads no script from another host
        title="Nightschool",
        version=version("nightschool"),
        redoc_url=None,
        static_url=DOCS_ASSETS,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    api.state.service = service
    api.add_middleware(Guard, service=service, admin_key=admin_key)
    problems.install(api)
    pages.install(api)
    api.include_router(keys.own_router)
    for resource in (predictions, samples, classifiers, labels, insight, nights, schedules, versions, keys):
        api.include_router(resource.router)

    @api.get("/healthz", tags=["health"])
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/readyz", tags=["health"])
    def readiness() -> dict[str, str]:
        """The port opens only after the versions are loaded, so what is left to check is the store."""
        with service.store.read() as connection:
            connection.exec_driver_sql("SELECT 1 FROM classifiers LIMIT 1").all()
        return {"status": "ready"}

    return api
