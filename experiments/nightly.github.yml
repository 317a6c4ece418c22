# Move this file to .github/workflows/, and keep nightly.yaml at the top of the repository.
# It needs a self-hosted runner that reaches the lab, and has gridsoak on its PATH.
name: nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

# A night waits for the one before it, and never cuts it short.
concurrency:
  group: gridsoak-nightly
  cancel-in-progress: false

jobs:
  nightly:
    runs-on: self-hosted
    timeout-minutes: 420 # the budget, and an hour for the last attempts and resets
    steps:
      - uses: actions/checkout@v4

      # The runs lie outside the workspace, which each checkout cleans: `trend` needs the earlier nights.
      - name: Name tonight's run
        run: |
          echo "RUNS=$HOME/gridsoak-runs" >> "$GITHUB_ENV"
          echo "RUN=$HOME/gridsoak-runs/nightly-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT" >> "$GITHUB_ENV"
          mkdir -p reports

      # With exec, a cancelled job's signal reaches gridsoak, which then leaves the devices recovered.
      - name: Run
        run: exec gridsoak run nightly.yaml --out "$RUN" --budget 6h

      - name: Report
        if: ${{ !cancelled() }}
        run: |
          gridsoak report "$RUN" --format md >> "$GITHUB_STEP_SUMMARY"
          gridsoak report "$RUN" --format html > reports/report.html
          gridsoak report "$RUN" --format junit > reports/junit.xml
          gridsoak report "$RUN" --format prometheus > reports/gridsoak.prom

      - name: Hold each device against its past
        if: ${{ !cancelled() }}
        run: gridsoak trend "$RUNS"/nightly-* --format html > reports/trend.html

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: reports-${{ github.run_attempt }}
          path: reports
