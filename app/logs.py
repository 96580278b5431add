"""One format for the log of every process."""

import logging


def configure_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for package in ("app", "worker"):
        logging.getLogger(package).setLevel(logging.INFO)
