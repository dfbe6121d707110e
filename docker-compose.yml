# See docs/deployment.md.
name: geoshot

x-image: &image
  build:
    context: .
    target: cpu
  init: true # The watchdog could not kill a frozen process that is the container's first.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-geoshot: &geoshot
  <<: *image
  env_file:
    - path: geoshot.env
      required: false
  environment:
    GEOSHOT_DATABASE_URL: postgresql://geoshot@postgres/geoshot
    PGPASSFILE: /secrets/pgpass
    GEOSHOT_PORT: 8000 # Where the proxy looks, whatever geoshot.env says.
  volumes:
    - data:/data
    - models:/models
    - secrets:/secrets:ro
  depends_on:
    postgres:
      condition: service_healthy
  restart: unless-stopped

services:
  secrets:
    <<: *image
    command: [secrets, /secrets]
    volumes:
      - secrets:/secrets
    network_mode: none
    healthcheck:
      disable: true # It ends at once. `up --wait` waits for that instead, since postgres depends on it.

  postgres:
    image: postgres:18-bookworm
    environment:
      POSTGRES_USER: geoshot
      POSTGRES_PASSWORD_FILE: /secrets/password
    volumes:
      - database:/var/lib/postgresql
      - secrets:/secrets:ro
    depends_on:
      secrets:
        condition: service_completed_successfully
    healthcheck:
      # Over TCP, because the temporary server of the first start answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, geoshot]
      interval: 3s
      start_period: 2m
    restart: unless-stopped

  api:
    <<: *geoshot
    command: [serve, --no-worker]
    stop_grace_period: 30s # Requests drain for up to 20.

  worker:
    <<: *geoshot
    command: [worker]
    cpu_shares: 420 # While predictions want every core, training gets about three tenths of the time.
    healthcheck:
      test: [CMD, python, -m, geoshot.app.healthcheck, worker]
      interval: 10s
      timeout: 10s
      start_period: 15m # It builds the network's graphs before it takes a job.

  # Only one container can have the host's port, so this one spreads its requests over the replicas.
  proxy:
    image: nginx:stable-alpine
    ports:
      - "127.0.0.1:${GEOSHOT_PORT:-8000}:8000"
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro
    depends_on:
      api:
        condition: service_healthy
    restart: unless-stopped

volumes:
  data:
  database:
  models:
  secrets:
