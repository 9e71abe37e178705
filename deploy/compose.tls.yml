# Over compose.cluster.yml: TLS on every listener, from $PICO_CERTS/{certificate,key}.pem.
# The certificate must cover pico1, pico2 and 127.0.0.1, and user 10001 must be able to read both.
x-tls: &tls
  PICO_TLS_CERTIFICATE: /certs/certificate.pem
  PICO_TLS_KEY: /certs/key.pem
  PICO_TLS_CA_CERTIFICATE: /certs/${PICO_CERTS_CA:-certificate.pem}
  # For the health check, and other commands in the container.
  PICO_CA_CERTIFICATE: /certs/${PICO_CERTS_CA:-certificate.pem}
  PICO_ENDPOINT: https://127.0.0.1:4437
  PICO_ADMIN_ENDPOINT: https://127.0.0.1:9090

services:
  pico1:
    environment:
      <<: *tls
      PICO_HTTP_ADDRESS: https://pico1:4437
    volumes: &certs
      - type: bind
        source: ${PICO_CERTS:?the folder with certificate.pem and key.pem}
        target: /certs
        read_only: true
  pico2:
    environment:
      <<: *tls
      PICO_HTTP_ADDRESS: https://pico2:4437
    volumes: *certs
