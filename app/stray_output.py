"""Turning whatever libraries write to standard output and error, from Python or native code, into log entries.

The first process of the service keeps its standard error for the log alone, and puts a pipe in its place, which a
thread reads. Its children inherit both, so the last words of a child that crashes still reach the log.
"""

import atexit
import faulthandler
import fcntl
import io
import logging
import os
import sys
import threading
from contextlib import suppress
from typing import TextIO

LOG_VARIABLE = "_NIGHTSCHOOL_LOG_DESCRIPTOR"  # tells a child which of its file descriptors is the log
STANDARD_OUTPUT, STANDARD_ERROR = 1, 2
# The most that Linux grants by default. Native code that holds the GIL can write this much before the thread must read.
PIPE_BYTES = 2**20
LONGEST_ENTRY = 2000  # characters: entries under 4 kB are written whole, though several processes share the log
LAST_LINE = "\0\n"  # the pipe does not close while a child lives, so this tells the thread to end
DRAIN_SECONDS = 2  # at the exit; only a log that nobody reads takes as long

log = logging.getLogger("output")


def divert_stray_output() -> TextIO:
    """Return the stream for the log."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    if LOG_VARIABLE not in os.environ:
        os.environ[LOG_VARIABLE] = str(descriptor := os.dup(STANDARD_ERROR))
        if faulthandler.is_enabled():  # whoever asked for it wants its output, which the thread would not live to read
            faulthandler.enable(descriptor)
        _start_reading()
    return os.fdopen(int(os.environ[LOG_VARIABLE]), "w", closefd=False)


def _start_reading() -> None:
    reading_end, writing_end = os.pipe()
    with suppress(AttributeError, OSError):  # only Linux has it
        fcntl.fcntl(writing_end, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    for descriptor in (STANDARD_OUTPUT, STANDARD_ERROR):
        os.dup2(writing_end, descriptor)

    def read() -> None:
        pipe = os.fdopen(reading_end, errors="backslashreplace", closefd=False)
        while (line := pipe.readline(LONGEST_ENTRY)) != LAST_LINE:
            if line.strip():
                log.warning("%s", line.rstrip())

    def drain() -> None:
        os.write(writing_end, f"\n{LAST_LINE}".encode())
        reader.join(DRAIN_SECONDS)

    reader = threading.Thread(target=read, name="stray output", daemon=True)
    reader.start()
    atexit.register(drain)
