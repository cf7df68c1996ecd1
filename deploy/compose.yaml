# Three replicas behind HAProxy, with their state in PostgreSQL.
#
#   TENSORD_API_KEY=... POSTGRES_PASSWORD=... MODELS=/path/to/models docker compose -f deploy/compose.yaml up
name: tensord

x-replica: &replica
  build: ..
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  stop_grace_period: 35s
  environment:
    TENSORD_API_KEY: ${TENSORD_API_KEY:?choose a key for clients}
    TENSORD_STORE: postgresql://tensord@postgres/tensord
    TENSORD_DRAIN_DELAY: 3s
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
  volumes: ["${MODELS:-../examples}:/models:ro"]
  depends_on:
    postgres: {condition: service_healthy}

services:
  tensord-1: *replica
  tensord-2: *replica
  tensord-3: *replica

  haproxy:
    image: docker.io/library/haproxy:3.2-alpine
    restart: unless-stopped
    ports: ["8000:8000"]
    environment:
      TENSORD_1: tensord-1:8000
      TENSORD_2: tensord-2:8000
      TENSORD_3: tensord-3:8000
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on: [tensord-1, tensord-2, tensord-3]

  postgres:
    image: docker.io/library/postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: tensord
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=tensord]
      interval: 2s
      retries: 30

volumes:
  postgres:
