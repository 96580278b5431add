"""The worker as `nightschool serve` starts it."""

from app.child import exit_with_parent
from app.errors import NightschoolError
from app.logs import configure_logging
from app.settings import Settings
from worker.main import work

exit_with_parent()
configure_logging(settings := Settings())
try:
    work(settings)
except NightschoolError as error:
    raise SystemExit(str(error)) from None
