# Builds every package and the image for a tag such as v0.1.0, and drafts a release that holds them.
# This file has been linted, and has never run.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  sdks:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag is the version of the server, the extension and the SDKs
        run: |
          version=${GITHUB_REF_NAME#v}
          for file in Cargo.toml crates/pg/Cargo.toml sdk/python/pyproject.toml; do
            grep -qxF "version = \"$version\"" "$file" || { echo "$file is not at $version" && exit 1; }
          done
          test "$(jq -r .version sdk/typescript/package.json)" = "$version"
      - run: scripts/package sdks
      - uses: actions/upload-artifact@v4
        with:
          name: sdks
          path: target/dist/pico*
          if-no-files-found: error

  linux:
    needs: sdks
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # The binaries need the glibc that they were built with, and Debian 12's is older than the runner's.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v5
      - name: Install Python, and the headers of Postgres
        run: |
          apt-get update
          apt-get install -y --no-install-recommends python3-venv libclang-dev postgresql-common gnupg
          /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh -y
          for version in 15 16 17 18; do
            apt-get install -y --no-install-recommends "postgresql-server-dev-$version"
          done
          rustup component add rustfmt
      - run: scripts/package tarball deb wheel
      - name: Package the extension
        run: |
          for version in 15 16 17 18; do
            PATH="/usr/lib/postgresql/$version/bin:$PATH" scripts/package extension
          done
      - run: apt-get install -y ./target/dist/*.deb && pico --version
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/pico*
          if-no-files-found: error

  macos:
    needs: sdks
    strategy:
      matrix:
        runner: [macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/package tarball wheel
      - run: python3 -m venv trial && trial/bin/pip install target/dist/*.whl && trial/bin/pico --version
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/pico*
          if-no-files-found: error

  image:
    needs: sdks
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
      - name: Build and push the image for this architecture
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$(dpkg --print-architecture)
          docker build -f deploy/Dockerfile -t "$image" .
          docker run --rm "$image" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$image"

  release:
    needs: [linux, macos, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Give both images one name
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Draft the release
        run: |
          sha256sum pico* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes pico* SHA256SUMS
