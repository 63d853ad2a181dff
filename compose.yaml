# Two servers on one PostgreSQL, with large values in S3 and a Dask cluster for the work.
# Not run: `docker compose config` accepts this file, but no container engine has started it.
# docs/how-to/production.md shows how to make the .env file that it needs.

name: dagy

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: dagy
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in .env}

x-values: &values # what every process that reads or writes a run's values needs
  <<: *s3-keys
  AWS_ENDPOINT_URL_S3: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  DAGY_BLOBS: s3://dagy/blobs

x-dagy: &dagy
  build: .
  init: true
  restart: unless-stopped

x-server: &server
  <<: *dagy
  environment:
    <<: *values
    DAGY_STORE: postgresql://dagy@postgres/dagy
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    DAGY_KEY: ${DAGY_KEY:?set it in .env}
    DAGY_TOKEN: ${DAGY_TOKEN:?set it in .env}
  volumes:
    - flows:/flows
  stop_grace_period: 30s
  depends_on:
    postgres:
      condition: service_healthy
    bucket:
      condition: service_completed_successfully
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:4000/health')"]
    interval: 10s
    start_period: 30s

services:
  server-1:
    <<: *server
    ports: ["127.0.0.1:4000:4000"]

  server-2:
    <<: *server
    ports: ["127.0.0.1:4001:4000"]

  postgres:
    image: postgres:15
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: dagy
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the image's first-time set-up keeps closed until it is done.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, dagy]
      interval: 3s
      retries: 20

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: >-
      server -s3 -dir=/data -ip=s3 -ip.bind=0.0.0.0
      -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    environment: *s3-keys
    volumes:
      - s3:/data

  bucket: # fails and starts again until SeaweedFS answers
    <<: *dagy
    restart: on-failure
    environment: *values
    depends_on: [s3]
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if not s3.list_buckets().get("Buckets"):
            s3.create_bucket(Bucket="dagy")

  # Dask runs whatever code reaches its port, so the port is not published.
  scheduler:
    <<: *dagy
    command: [dask, scheduler, --port, "8786", --no-dashboard]

  worker:
    <<: *dagy
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard]
    environment: *values
    volumes:
      - flows:/flows
    depends_on: [scheduler]
    deploy:
      replicas: 2

volumes:
  flows:
  postgres:
  s3:
