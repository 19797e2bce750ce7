# Prometheus rules for `headrace run --metrics`. Fit the job's name and the thresholds to your own.
# docs/guides/operations.md says what to do about each.
groups:
  - name: headrace
    rules:
      - alert: HeadraceDown
        # A runner whose only ingest fails exits, so this is the alert for that too.
        expr: up{job="headrace"} == 0 or absent(up{job="headrace"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: A runner does not answer. Run `headrace status` for its last error.

      - alert: HeadraceIngestFailed
        expr: headrace_ingest_state{state="failed"} == 1
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.ingest }} has stopped. Its log has the cause and the remedy."

      - alert: HeadraceNotReading
        expr: >
          sum by (ingest) (headrace_pipelines{state="reading"}) == 0
          unless (min by (ingest) (headrace_idle) == 1 and max by (ingest) (headrace_problem{kind="retrying"}) == 0)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "No pipeline of {{ $labels.ingest }} reads. Its broker or its database is probably down."

      - alert: HeadraceStuck
        # Longer than the commit_interval of a Parquet sink.
        expr: >
          max by (ingest) (headrace_lag_records) > 0
          and sum by (ingest) (rate(headrace_records_total[5m])) == 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.ingest }} has records to read, and publishes none."

      - alert: HeadraceBehind
        # Keep it well under the broker's retention.
        expr: max by (ingest) (headrace_record_age_seconds) > 900
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.ingest }} is {{ $value | humanizeDuration }} behind. See `headrace decisions`."

      - alert: HeadraceLate
        expr: sum by (ingest) (rate(headrace_holds_total{reason=~"(.*[|])?late([|].*)?"}[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.ingest }} does not keep its max_delay. `headrace decisions` says why."

      - alert: HeadraceDeadLetters
        expr: sum by (ingest) (increase(headrace_dead_letters_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.ingest }} refuses records. See `headrace dead-letters list`."

      - alert: HeadraceMostlyDeadLetters
        expr: max by (ingest) (headrace_problem{kind="rejecting"}) == 1
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.ingest }} refuses most of its records. See `headrace dead-letters list`."

      - alert: HeadraceHung
        expr: max by (ingest) (headrace_problem{kind="stuck"}) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "A pipeline of {{ $labels.ingest }} makes no progress. `headrace status` says where."

      - alert: HeadraceSkippedLoss
        expr: >
          sum by (ingest) (increase(headrace_losses_total[15m])) > 0
          or sum by (ingest) (headrace_losses_total unless headrace_losses_total offset 15m) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.ingest }} went past lost records. `headrace checkpoint show` has the ranges."

      - alert: HeadraceDrainFailed
        expr: sum by (ingest) (increase(headrace_drains_total{outcome="failed"}[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A pipeline of {{ $labels.ingest }} did not drain. Nothing is lost; see drain_timeout."

      - alert: HeadraceReloadRefused
        expr: headrace_last_reload_successful == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The runner kept its old settings, and its next start would fail. Fix the config file.
