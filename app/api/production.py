"""Routes for a classifier in use: its log, feedback and stats."""

from fastapi import APIRouter
from pydantic import Field

from app.api.dependencies import Body, ThePaging, TheService, needs
from app.api.filters import Moment, in_utc
from app.operations.feedback import Feedback, give_feedback
from app.operations.keys import Scope
from app.operations.stats import Logged, Stats, list_predictions, stats
from app.operations.text import clean_label
from app.store.queries import Page

router = APIRouter(prefix="/v1/classifiers/{name}", tags=["predictions"])


class TrueLabel(Body):
    label: str
    create: bool = Field(False, description="Make the label if it does not exist.")


@router.get("/predictions", dependencies=needs(Scope.CURATE))
def list_logged_predictions(name: str, service: TheService, paging: ThePaging) -> Page[Logged]:
    return list_predictions(service, name, paging)


@router.post("/predictions/{id}/feedback", dependencies=needs(Scope.TEACH))
def add_feedback(name: str, id: str, body: TrueLabel, service: TheService) -> Feedback:
    label = clean_label(body.label, service.settings.max_label_characters)
    return give_feedback(service, name, id, label, create=body.create)


@router.get("/stats", dependencies=needs(Scope.CURATE))
def get_stats(name: str, service: TheService, after: Moment = None, before: Moment = None) -> Stats:
    return stats(service, name, in_utc(after), in_utc(before))
