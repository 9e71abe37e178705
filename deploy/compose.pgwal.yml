# Over compose.cluster.yml: the WAL in Postgres. Stop the nodes before adding or removing this.
services:
  pico1: &wal
    environment:
      PICO_WAL: postgres://picomq:picomq@postgres:5432/picomq
  pico2: *wal
