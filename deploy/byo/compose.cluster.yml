# Two nodes on your own Postgres and bucket. Copy .env.example to .env first.
name: pico-byo

services:
  pico1:
    extends: { file: compose.yml, service: pico }
    environment:
      PICO_NODE_ID: 1
      PICO_ROUTING: ${PICO_ROUTING:-proxy}
      PICO_HTTP_ADDRESS: ${PICO_HTTP_ADDRESS_1:-http://pico1:4437}
      PICO_ADMIN_ADDRESS: http://pico1:9090
      PICO_KAFKA_ADVERTISE: ${PICO_KAFKA_ADVERTISE_1:-127.0.0.1:9092}

  pico2:
    extends: { file: compose.yml, service: pico }
    environment:
      PICO_NODE_ID: 2
      PICO_ROUTING: ${PICO_ROUTING:-proxy}
      PICO_HTTP_ADDRESS: ${PICO_HTTP_ADDRESS_2:-http://pico2:4437}
      PICO_ADMIN_ADDRESS: http://pico2:9090
      PICO_KAFKA_ADVERTISE: ${PICO_KAFKA_ADVERTISE_2:-127.0.0.1:9093}
    ports: !override
      - ${PUBLISH_ON:-127.0.0.1}:4438:4437
      - ${PUBLISH_ON:-127.0.0.1}:9093:9092
      - 127.0.0.1:9091:9090
