"""Running one attempt, and telling a failure that ends the night from one that another attempt might not meet."""

import logging

import torch

from app.errors import NightschoolError, StoreUnavailable
from app.operations.readiness import Skipped
from app.settings import Settings
from app.store.database import Store
from app.store.tables import NightState
from worker.night.attempt import NO_MEMORY, Attempt, Superseded
from worker.night.run import run_night
from worker.process.out_of_memory import is_out_of_memory

log = logging.getLogger(__name__)


def run_attempt(store: Store, settings: Settings, attempt: Attempt) -> str | None:
    """Return None once the night has ended, or else why this attempt failed where another might not."""
    log.info("Attempt %d started", attempt.night.attempt)
    try:
        try:
            log.info("The night ended: %s", run_night(store, settings, attempt))
        except StoreUnavailable:
            raise
        except Superseded:
            attempt.give_up(NightState.CANCELLED, "Another version was activated meanwhile.")
        except NightschoolError as error:
            if is_out_of_memory(error):  # while an image was decoded
                return NO_MEMORY
            attempt.give_up(NightState.SKIPPED if isinstance(error, Skipped) else NightState.FAILED, str(error))
        except Exception as error:
            if is_out_of_memory(error):
                return NO_MEMORY
            if Attempt.find(store, attempt.night.id, attempt.night.attempt) is None:
                log.info("The night's classifier was deleted, or another attempt has taken over")
                return None
            log.exception("The night failed")
            reason = f"{type(error).__name__}: {error}. The active version is unchanged."
            attempt.give_up(NightState.FAILED, reason)
    except StoreUnavailable as error:
        return str(error)
    finally:
        torch.cuda.empty_cache()
    return None
