"""The worker as `nightschool serve` starts it."""

import signal

from app.child import exit_with_parent
from app.logs import configure_logging
from app.settings import Settings
from worker.main import work

signal.signal(signal.SIGINT, signal.SIG_DFL)
exit_with_parent()
configure_logging()
work(Settings())
