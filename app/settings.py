"""Every setting of a process. Each is also `NIGHTSCHOOL_<NAME>` in the environment."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

DEFAULT_BACKBONE = "facebook/dinov2-small"
PIXELS_BACKBONE = "pixels"
MEGABYTE = 1_000_000
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # a container's


def usable_cores() -> int:
    cores = os.process_cpu_count() or 1
    quota, period = CPU_QUOTA.read_text().split() if CPU_QUOTA.is_file() else ("max", "")
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="NIGHTSCHOOL_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data_dir: Path = Path("data")
    database_url: SecretStr | None = None
    storage_url: str | None = None
    admin_key: SecretStr | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt = Field(default_factory=usable_cores)
    backbone: str = DEFAULT_BACKBONE
    log_format: Literal["auto", "json", "text"] = "auto"
    cors_origins: str = ""  # with commas between them
    worker_timeout_seconds: PositiveFloat = 60

    max_open_requests: PositiveInt | None = None
    body_timeout_seconds: PositiveFloat = 20
    max_request_images: PositiveInt = 256
    max_request_megabytes: PositiveFloat = 256
    max_image_megabytes: PositiveFloat = 50
    max_image_megapixels: PositiveFloat = 250
    max_label_characters: PositiveInt = 200
    max_captures: PositiveInt = 5000
    max_loaded_classifiers: PositiveInt = 16
    max_loaded_networks: PositiveInt = 8

    templates_per_label: int = Field(default=500, ge=200)
    keep_versions: int = Field(default=5, ge=2)
    max_image_age_days: PositiveFloat = 7
    log_days: float = Field(default=30, gt=0, le=10_000)
    max_logged_predictions: PositiveInt = 1_000_000

    @field_validator("database_url")
    @classmethod
    def _is_postgres(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        if not re.match(r"postgres(ql)?(\+\w+)?://", url.get_secret_value()):
            raise ValueError("give postgresql://USER:PASSWORD@HOST/DATABASE, with the password percent-encoded")
        with suppress(ModuleNotFoundError):  # opening the store says which extra to install
            from app.store.postgres_url import connection_options

            connection_options(url.get_secret_value())
        return url

    @field_validator("cors_origins")
    @classmethod
    def _as_browsers_send_them(cls, given: str) -> str:
        listed = given.replace(",", " ").split()
        origins = [
            re.sub("^(http://.*):80$|^(https://.*):443$", r"\1\2", origin.lower().rstrip("/")) for origin in listed
        ]
        if not all(re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/*?#@]+", origin) for origin in origins):
            raise ValueError("give origins such as https://shop.example.com, without a path, and commas between them")
        return ",".join(origins)

    @field_validator("storage_url")
    @classmethod
    def _is_bucket_or_folder(cls, url: str | None) -> str | None:
        if url and not url.startswith(("s3://", "file:///", "/")):
            raise ValueError("give s3://BUCKET/PREFIX, or a folder's absolute path")
        return url
