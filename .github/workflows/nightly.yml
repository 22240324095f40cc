name: Nightly campaign

on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:
    inputs:
      seconds:
        description: The time budget of each shard, up to 18000
        default: "3600"

permissions:
  contents: read

# Two runs at once would each save a corpus without the other's inputs.
concurrency: nightly-campaign

jobs:
  shard:
    runs-on: ubuntu-24.04
    container: debian:12
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      # A cache is found only by a job with the same compressor, and the corpus job has zstd.
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git python3 zstd
      - uses: actions/checkout@v4
      - run: ci/install-packages.sh build fuzz
      - run: cmake --preset fuzz && cmake --build --preset fuzz --parallel "$(nproc)"
      - uses: actions/cache/restore@v4
        with:
          path: build/corpus
          key: corpus-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: corpus-
      - name: Run the campaign
        env:
          BUDGET: ${{ inputs.seconds || 3600 }}
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: >
          ci/campaign.py --seconds "$BUDGET" --jobs "$(nproc)" --shard "$SHARD"
          --minimise
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('build/campaign/summary.txt') != '' }}
        run: sed 's/^/    /' build/campaign/summary.txt >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.shard }}
          path: build/campaign
          overwrite: true
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: corpus-${{ matrix.shard }}
          path: build/corpus
          overwrite: true
          retention-days: 1

  peers:
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: ci/demo.sh && ci/release-tests.sh
      - run: ci/nightly-peers.sh

  # An input is named after its contents, so the shards' folders join without conflict.
  corpus:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: corpus-*
          path: build/corpus
          merge-multiple: true
      - uses: actions/cache/save@v4
        with:
          path: build/corpus
          key: corpus-${{ github.run_id }}-${{ github.run_attempt }}
