# Put POSTGRES_PASSWORD and NIGHTSCHOOL_ADMIN_KEY in .env first; docs/operations.md shows how.
name: nightschool

x-nightschool: &nightschool
  build: .
  init: true
  restart: unless-stopped
  environment: &store
    NIGHTSCHOOL_DATABASE_URL: postgresql://nightschool@postgres/nightschool
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
  volumes:
    - files:/data
  depends_on:
    postgres:
      condition: service_healthy

x-worker: &worker
  <<: *nightschool
  command: [worker]
  healthcheck:
    disable: true

services:
  api:
    <<: *nightschool
    command: [serve, --no-worker]
    environment:
      <<: *store
      NIGHTSCHOOL_ADMIN_KEY: ${NIGHTSCHOOL_ADMIN_KEY:?Set NIGHTSCHOOL_ADMIN_KEY in .env}
    ports:
      - 127.0.0.1:8000:8000
    stop_grace_period: 40s

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args:
        TORCH_INDEX: https://pypi.org/simple
    environment:
      <<: *store
      NIGHTSCHOOL_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: nightschool
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes:
      - rows:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=nightschool]
      interval: 5s
      retries: 24

volumes:
  files:
  rows:
