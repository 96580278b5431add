"""Benchmarks that drive a real server over HTTP."""

import app  # noqa: F401  (turns telemetry off)
