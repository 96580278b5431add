"""Every setting of a process. Each is also `NIGHTSCHOOL_<NAME>` in the environment."""

import os
from pathlib import Path
from typing import Literal

from pydantic import AnyHttpUrl, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

DEFAULT_BACKBONE = "facebook/dinov2-small"
PIXELS_BACKBONE = "pixels"
MEGABYTE = 1_000_000


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NIGHTSCHOOL_", env_ignore_empty=True, frozen=True)

    data_dir: Path = Path("data")
    admin_key: SecretStr | None = None
    url: AnyHttpUrl = AnyHttpUrl("http://127.0.0.1:8000")  # this and `key` are for the client commands
    key: SecretStr | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt = Field(default_factory=usable_cores)
    backbone: str = DEFAULT_BACKBONE

    max_request_images: PositiveInt = 256
    max_request_megabytes: PositiveFloat = 256
    max_image_megabytes: PositiveFloat = 50
    max_image_megapixels: PositiveFloat = 250
    max_label_characters: PositiveInt = 200
    max_captures: PositiveInt = 5000
    max_loaded_classifiers: PositiveInt = 16

    templates_per_label: int = Field(default=500, ge=200)
    keep_versions: int = Field(default=5, ge=2)
    max_image_age_days: PositiveFloat = 7
