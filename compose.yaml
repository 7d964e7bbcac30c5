# Keywatch on PostgreSQL and Redis. Put the three secrets in .env first; see docs/deploying.md.
name: keywatch

x-keywatch: &keywatch
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  depends_on:
    database: { condition: service_healthy }
    broker: { condition: service_healthy }
  environment:
    KEYWATCH_DATABASE_URL: postgres://keywatch:${POSTGRES_PASSWORD:?Set it in .env}@database:5432/keywatch
    KEYWATCH_REDIS_URL: redis://broker:6379
    KEYWATCH_SECRET_KEY: ${KEYWATCH_SECRET_KEY:?Set it in .env}
    KEYWATCH_ENCRYPTION_KEYS: ${KEYWATCH_ENCRYPTION_KEYS:?Set it in .env}
  # Any other KEYWATCH_ setting goes in there too.
  env_file: .env
  volumes:
    - backups:/data/backups
    - uploads:/data/uploads

services:
  web:
    <<: *keywatch
    command: [web, --host, 0.0.0.0, --port, "8000", --processes, "2"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz?live')"]
      interval: 10s
      start_period: 60s

  scans:
    <<: *keywatch
    command: [worker, scans]

  remedies:
    <<: *keywatch
    command: [worker, remedies, alerts]

  beat:
    <<: *keywatch
    command: [beat]

  database:
    image: postgres:17
    command: [postgres, -c, max_connections=300]
    restart: unless-stopped
    environment:
      POSTGRES_USER: keywatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, keywatch]
      interval: 3s
      retries: 20

  # It holds nothing that must be kept.
  broker:
    image: redis:8
    command: [redis-server, --save, "", --maxmemory-policy, noeviction]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s

volumes:
  backups:
  database:
  uploads:
