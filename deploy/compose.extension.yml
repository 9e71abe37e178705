# A node inside Postgres, and a standby whose node starts when it is promoted.
# Auth is off, so the ports are published on loopback only.
name: pico-extension

x-postgres: &postgres
  build: { context: .., dockerfile: deploy/Dockerfile.extension }
  environment:
    POSTGRES_USER: picomq
    POSTGRES_PASSWORD: picomq
    POSTGRES_DB: picomq
    AWS_ACCESS_KEY_ID: picomq
    AWS_SECRET_ACCESS_KEY: picomqpicomq
  command:
    - postgres
    - --hba_file=/etc/pg_hba.conf
    - --shared_preload_libraries=pico
    - --pico.database=picomq
    - --pico.role=picomq
    - --pico.storage=s3://picomq?endpoint=http://rustfs:9000
    - --pico.listen=0.0.0.0:4437
    - --pico.admin_listen=0.0.0.0:9090
    - --pico.kafka_listen=0.0.0.0:9092
    # Only one of the two nodes runs at a time, so no client is ever sent to this address.
    - --pico.advertised_url=http://127.0.0.1:4437
    - --pico.kafka_advertise=127.0.0.1:9092
    - --pico.insecure_allow_remote=on
  configs: [{ source: hba, target: /etc/pg_hba.conf }]

services:
  pico:
    <<: *postgres
    ports: ["127.0.0.1:4437:4437", "127.0.0.1:9090:9090", "127.0.0.1:9092:9092"]
    volumes: ["primary:/var/lib/postgresql"]
    depends_on:
      createbucket: { condition: service_completed_successfully }

  standby:
    <<: *postgres
    user: postgres
    entrypoint:
      - sh
      - -ec
      - |
        [ -s "$$PGDATA/PG_VERSION" ] || pg_basebackup -D "$$PGDATA" -R -c fast \
          -d "postgres://$$POSTGRES_USER:$$POSTGRES_PASSWORD@pico:5432"
        exec "$$@"
      - standby
    ports: ["127.0.0.1:4438:4437"]
    volumes: ["standby:/var/lib/postgresql"]
    depends_on:
      pico: { condition: service_healthy }

  rustfs:
    extends: { file: compose.yml, service: rustfs }
  createbucket:
    extends: { file: compose.yml, service: createbucket }

configs:
  # The image's own rules let no standby in.
  hba:
    content: |
      local all all trust
      host all,replication all all scram-sha-256

volumes:
  primary:
  standby:
  rustfs:
