# Replicas and workers on PostgreSQL and a bucket of yours; see docs/fleet.md. Set the four required variables, then:
#   docker compose -f compose.fleet.yaml run --rm server token create --role admin NAME
#   docker compose -f compose.fleet.yaml up -d
x-memtrace: &memtrace
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    MEMTRACE_DATABASE: postgres://memtrace:${POSTGRES_PASSWORD:?letters and digits}@database/memtrace
    MEMTRACE_STORE: ${MEMTRACE_STORE:?such as s3://bucket/memtrace}
    AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?for the bucket}
    AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?for the bucket}
    # These are passed on if they are set.
    AWS_REGION:
    AWS_ENDPOINT:
    AWS_ALLOW_HTTP:
  depends_on:
    database:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs:
    - /tmp
  cap_drop:
    - ALL
  security_opt:
    - no-new-privileges:true

services:
  # Each container has the image's own volume for its cache. Put a proxy with TLS before these ports.
  server:
    <<: *memtrace
    command: [serve, --jobs=0]
    ports:
      - "127.0.0.1:7878-7879:7878"
    deploy:
      replicas: 2
  worker:
    <<: *memtrace
    command: [worker]
    healthcheck:
      disable: true
    deploy:
      replicas: 2
  database:
    image: postgres:15
    environment:
      POSTGRES_USER: memtrace
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - catalogue:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, memtrace]
      interval: 5s
    restart: unless-stopped

volumes:
  catalogue:
