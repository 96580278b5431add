"""The night: schedule, run, gate, publish."""

import app  # noqa: F401  (turns telemetry off)
