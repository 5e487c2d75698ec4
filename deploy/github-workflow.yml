# Copy to .github/workflows/, and put your own command in "Run the agent's test cases".
# Each push to main keeps its events file as the baseline. Each pull request is compared with it.
name: Agent checks
on:
  pull_request:
  push:
    branches: [main]
  # GitHub drops a cache that nothing has used for a week.
  schedule:
    - cron: "17 4 * * 1,4"
permissions:
  contents: read

jobs:
  agent:
    runs-on: ubuntu-latest
    env:
      EVENTS_FILE: ${{ github.workspace }}/events.jsonl
      OTEL_TRACES_EXPORTER: none
    steps:
      - uses: actions/checkout@v5

      - name: Install turnscope
        env:
          # A repository variable with the URL of turnscope's git repository.
          TURNSCOPE_GIT: ${{ vars.TURNSCOPE_GIT }}
        run: cargo install --locked --git "$TURNSCOPE_GIT" turnscope-cli

      # A pull request can read main's caches, and takes the newest that starts like this.
      - name: Fetch main's runs
        id: baseline
        if: github.event_name == 'pull_request'
        uses: actions/cache/restore@v4
        with:
          path: baseline.jsonl
          key: agent-baseline-${{ github.run_id }}
          restore-keys: agent-baseline-

      # Ten runs or more, each with the attribute `case` if it has one.
      - name: Run the agent's test cases
        run: cargo run --release --bin agent-cases

      - name: Gate on tool errors
        if: ${{ !cancelled() }}
        run: turnscope gate --per server

      - name: Gate on tokens and money
        if: ${{ !cancelled() }}
        run: |
          turnscope usage
          turnscope cost-gate usage.json --per-run --ignore-failed-calls --cost-cap 0.50 --token-cap 200000

      # --max-failed holds even where the runs are too few to tell a rise from chance.
      # Add --ignore time if the provider's speed varies by the hour.
      - name: Compare the runs with main's
        if: ${{ !cancelled() && steps.baseline.outputs.cache-matched-key != '' }}
        run: turnscope check --baseline baseline.jsonl --max-failed 20%

      - name: Check the runs on their own, where there is no baseline
        id: alone
        if: ${{ !cancelled() && steps.baseline.outputs.cache-matched-key == '' }}
        run: turnscope check --max-failed 20% --expect-runs 10

      - name: Make these runs the baseline
        id: copy
        if: ${{ !cancelled() && github.event_name != 'pull_request' && steps.alone.outcome == 'success' }}
        run: cp events.jsonl baseline.jsonl

      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.copy.outcome == 'success' }}
        with:
          path: baseline.jsonl
          key: agent-baseline-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Write the report
        if: ${{ !cancelled() }}
        env:
          BASELINE: ${{ steps.baseline.outputs.cache-matched-key && 'baseline.jsonl' || '' }}
        run: turnscope report --format html --output report.html ${BASELINE:+--baseline "$BASELINE"}

      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() }}
        with:
          name: agent-runs
          path: |
            events.jsonl
            report.html
