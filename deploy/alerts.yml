groups:
  - name: turnscope
    rules:
      # A short-lived process reports once, so `increase` alone would never see its counts:
      # a series that did not exist 10 minutes ago, or was reset since, counts from zero.
      - record: turnscope:tool_calls:new10m
        expr: >
          (turnscope_tool_calls_total - turnscope_tool_calls_total offset 10m >= 0)
          or turnscope_tool_calls_total

      - alert: TurnscopeExportFailing
        expr: max by (job) (turnscope_export_failing) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} cannot export spans"

      # Held spans stay until someone sends them, though export works again.
      - alert: TurnscopeSpansWaiting
        expr: max by (job) (turnscope_spans_spooled) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has spans in its spool: see turnscope spool list"

      - alert: TurnscopeSpansLost
        expr: >
          sum by (job) (
            (turnscope_spans_dropped_total - turnscope_spans_dropped_total offset 10m >= 0)
            or turnscope_spans_dropped_total
          ) > 0
          or sum by (job) (
            (otel_sdk_exporter_span_exported_total{error_type="rejected"}
              - otel_sdk_exporter_span_exported_total{error_type="rejected"} offset 10m >= 0)
            or otel_sdk_exporter_span_exported_total{error_type="rejected"}
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} lost spans in the last 10 minutes"

      - alert: TurnscopeRowsLost
        expr: >
          sum by (job) (
            (turnscope_rows_lost_total - turnscope_rows_lost_total offset 10m >= 0)
            or turnscope_rows_lost_total
          ) > 0
          or sum by (job) (
            (turnscope_file_absences_total - turnscope_file_absences_total offset 10m >= 0)
            or turnscope_file_absences_total
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} could not write its events file, or the file vanished"

      # Metrics travel the same way as spans, so an outage shows as silence.
      - alert: TurnscopeTelemetryMissing
        expr: >
          max by (job) (last_over_time(turnscope_runs_active[1h])) > 0
          unless on (job) turnscope_runs_active
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} fell silent while a run was active"

      - alert: TurnscopeCollectorDown
        expr: up{job="collector"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Prometheus cannot reach the collector"

      - alert: TurnscopeToolErrorRate
        expr: >
          sum by (job) (turnscope:tool_calls:new10m{turnscope_outcome!="ok"})
            / sum by (job) (turnscope:tool_calls:new10m) > 0.2
          and sum by (job) (turnscope:tool_calls:new10m) >= 10
        labels:
          severity: warning
        annotations:
          summary: "More than 20% of the tool calls of {{ $labels.job }} fail"
