# Copy to .github/workflows/, and set the repository's Pages source to "GitHub Actions".
name: PyTorch nightly

on:
  schedule:
    - cron: "17 13 * * *"
  workflow_dispatch:

concurrency: pytorch-nightly

permissions: {}

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 350
    permissions:
      contents: read
      issues: write
    env:
      BISECT_CACHE_SIZE: 6g
    outputs:
      has-dashboard: ${{ steps.dashboard.outcome == 'success' }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install torch-bisector
        run: |
          pip install .
          echo "BISECT_HOME=$RUNNER_TEMP/torch-bisector" >>"$GITHUB_ENV"
      # A cache cannot be changed, so each run saves a new one and starts from the latest.
      - name: Restore the state and the wheels
        uses: actions/cache/restore@v4
        with:
          path: ${{ runner.temp }}/torch-bisector
          key: torch-bisector-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: torch-bisector-
      - name: Check the newest nightly
        timeout-minutes: 320  # leaves time to save what was learned
        run: bisect nightly configs/nightly.yaml
        env:
          GITHUB_TOKEN: ${{ github.token }}
      # A regression fails the step above, and that is when the state and the dashboard matter most.
      - name: Save the state and the wheels
        if: ${{ always() && env.BISECT_HOME }}
        uses: actions/cache/save@v4
        with:
          path: ${{ runner.temp }}/torch-bisector
          key: torch-bisector-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Upload the dashboard
        id: dashboard
        if: ${{ !cancelled() && hashFiles('site/index.html') }}
        uses: actions/upload-pages-artifact@v3
        with:
          path: site

  publish:
    needs: check
    if: ${{ !cancelled() && needs.check.outputs.has-dashboard == 'true' }}
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v4
