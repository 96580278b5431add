"""The worker as `nightschool serve` starts it."""

from app.child import exit_with_parent
from app.logs import service_log
from app.settings import Settings
from worker.process.clock import work

exit_with_parent()
with service_log(settings := Settings()):
    work(settings)
