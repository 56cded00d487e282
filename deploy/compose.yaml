# A Prefect server on PostgreSQL, a worker and an S3 server. Ports are open on loopback only.
# Set POSTGRES_PASSWORD (letters and digits), AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the
# environment or in deploy/.env, then: docker compose -f deploy/compose.yaml up --build
name: shardmill

x-image: &image
  build:
    context: ..
    dockerfile: deploy/Dockerfile

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a key for the S3 server}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a secret for the S3 server}

x-client: &client
  <<: *keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  PREFECT_API_URL: http://prefect:4200/api

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      retries: 30

  prefect:
    <<: *image
    restart: unless-stopped
    command: [prefect, server, start, --host, 0.0.0.0, --analytics-off]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_UI_API_URL: /api
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 60

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command:
      - server
      - -s3
      - -ip=s3
      - -ip.bind=0.0.0.0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      # The image turns this on, and each bucket's first object then takes 7 GB of disk.
      - -master.volumePreallocate=false
      # With the default port, 4.12 to 4.20 may reconnect to their own master for ever.
      - -master.port.grpc=19334
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]

  # Runs until it has made the bucket, the deployments and their automations.
  # The worker makes the pool: `prefect work-pool create` would send the server to the internet.
  setup:
    <<: *image
    restart: on-failure:20
    environment:
      <<: *client
      NOTIFY: ${SHARDMILL_NOTIFY:-} # A notification block, such as slack-webhook/data-team.
    command:
      - sh
      - -ec
      - |
        python -c "import s3fs; fs = s3fs.S3FileSystem(); fs.exists('shardmill') or fs.mkdir('shardmill')"
        prefect --no-prompt deploy --all
        shardmill alerts clicks $${NOTIFY:+--notify "$$NOTIFY"}
    depends_on:
      prefect: { condition: service_healthy }
      s3: { condition: service_started }
      worker: { condition: service_started }

  worker:
    <<: *image
    restart: unless-stopped
    environment: *client
    depends_on:
      prefect: { condition: service_healthy }

volumes:
  postgres:
  s3:
