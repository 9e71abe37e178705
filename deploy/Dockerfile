# From the repository's root: docker build -f deploy/Dockerfile -t pico .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked -p pico-cli && install -s target/release/pico /usr/local/bin

FROM debian:bookworm-slim
RUN useradd --uid 10001 --user-group --create-home pico && install -d -o pico -g pico /data /objects
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/pico /usr/local/bin/
# Beyond loopback, the node starts only with PICO_AUTH=required or PICO_INSECURE_ALLOW_REMOTE=true.
ENV PICO_LISTEN=0.0.0.0:4437 \
    PICO_ADMIN_LISTEN=0.0.0.0:9090 \
    PICO_KAFKA_LISTEN=0.0.0.0:9092 \
    PICO_META_URL=sqlite:/data/meta.db \
    PICO_STORAGE=file:///objects
USER 10001:10001
VOLUME ["/data", "/objects"]
EXPOSE 4437 9090 9092
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s CMD ["pico", "admin", "ready"]
ENTRYPOINT ["pico"]
CMD ["serve"]
