name: Build and test

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    # For the versions of GCC, Clang and the formatters that the project is developed with.
    container: debian:12
    timeout-minutes: 45
    steps:
      # Without git, the checkout would be a plain archive.
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: ci/install-packages.sh build test lint fuzz
      - run: .ci/run
