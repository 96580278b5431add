"""Nightschool's API process, and what it shares with the worker.

Every process imports this package first, so this is where the dependencies' telemetry is turned off.
"""

import os
import sys

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# OpenVINO has no switch, but uses a silent stub when its telemetry package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
