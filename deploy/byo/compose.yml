# One node on your own Postgres and bucket. Copy .env.example to .env first.
name: pico-byo

services:
  pico:
    build: { context: ../.., dockerfile: deploy/Dockerfile }
    environment:
      PICO_META_URL: ${PICO_META_URL:?set it in .env}
      PICO_STORAGE: ${PICO_STORAGE:?set it in .env}
      PICO_AUTH: required
      PICO_AUTH_BOOTSTRAP_TOKEN: ${PICO_AUTH_BOOTSTRAP_TOKEN:?set it in .env}
      PICO_HTTP_ADDRESS: ${PICO_HTTP_ADDRESS:-http://127.0.0.1:4437}
      PICO_KAFKA_ADVERTISE: ${PICO_KAFKA_ADVERTISE:-127.0.0.1:9092}
      # These are passed on only if they are set.
      PICO_WAL:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_SESSION_TOKEN:
      AWS_REGION:
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:4437:4437
      - ${PUBLISH_ON:-127.0.0.1}:9092:9092
      - 127.0.0.1:9090:9090
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 35s
