"""Routes for schedules."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import Field

from app.api.dependencies import Body, Reply, TheService, needs
from app.operations import schedules
from app.operations.keys import Scope
from app.operations.nights import Method

router = APIRouter(prefix="/v1/admin/classifiers/{name}/schedule", tags=["nights"], dependencies=needs(Scope.ADMIN))


class NewSchedule(Body):
    cron: str = Field(max_length=500)
    timezone: str | None = Field(None, max_length=100, description="An IANA name. By default, the server's zone.")
    method: Method = "auto"


class Schedule(Reply):
    cron: str
    timezone: str
    method: str
    next_run: datetime


@router.get("")
def get_schedule(name: str, service: TheService) -> Schedule:
    return Schedule.model_validate(schedules.get_schedule(service.store, name))


@router.put("")
def set_schedule(name: str, body: NewSchedule, service: TheService) -> Schedule:
    return Schedule.model_validate(schedules.set_schedule(service.store, name, body.cron, body.timezone, body.method))


@router.delete("", status_code=204)
def delete_schedule(name: str, service: TheService) -> None:
    schedules.delete_schedule(service.store, name)
