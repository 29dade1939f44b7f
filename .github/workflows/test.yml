# Runs the formatter, the linters and every test, builds the crates as users would, and starts the compose file.
name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # scripts/test installs Debian's packages, and Ubuntu has Chromium only as a snap.
    container:
      image: rust:1.95-bookworm
      # The tests kill servers, and something must reap the processes that those leave behind.
      options: --init
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: Swatinem/rust-cache@v2
      - run: ./scripts/test

  # The tests turn every feature on, which hides a crate that does not build with only one.
  packages:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95 && rustup component add clippy
      - run: ./scripts/check-packages crates

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    defaults:
      run:
        working-directory: deploy
        shell: bash
    env:
      POSTGRES_PASSWORD: only-for-this-run
      FRESHLINE_TOKEN: only-for-this-run
    steps:
      - uses: actions/checkout@v5
      - run: docker compose up --build --wait freshline
      - name: A write through the proxy shows in the next read
        run: |
          post() { curl --fail --silent --oauth2-bearer "$FRESHLINE_TOKEN" http://127.0.0.1:7480/v1/caches/post/1; }
          post | grep Ada
          psql "postgres://app:$POSTGRES_PASSWORD@127.0.0.1:7482/app" -c "UPDATE authors SET name = 'Lovelace' WHERE id = 1"
          post | grep Lovelace
      - if: failure()
        run: docker compose logs
