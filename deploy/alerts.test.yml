# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: export fails for one service
    interval: 1m
    input_series:
      - {series: 'turnscope_export_failing{job="stuck"}', values: "0 1 1 1 1"}
      - {series: 'turnscope_export_failing{job="blip"}', values: "0 1 0 0 0"}
    alert_rule_test:
      - eval_time: 4m
        alertname: TurnscopeExportFailing
        exp_alerts:
          - exp_labels: {job: stuck, severity: warning}
            exp_annotations: {summary: stuck cannot export spans}

  - name: loss fires, also from a process that reports once, and passes
    interval: 1m
    input_series:
      - {series: 'turnscope_spans_dropped_total{job="brief"}', values: "_ _ 7x30"}
      - {series: 'turnscope_spans_dropped_total{job="well"}', values: "0x30"}
      - {series: 'otel_sdk_exporter_span_exported_total{job="well"}', values: "0+9x30"}
      - {series: 'otel_sdk_exporter_span_exported_total{job="refused",error_type="rejected"}', values: "0 0 3x30"}
      - {series: 'turnscope_rows_lost_total{job="well"}', values: "0x30"}
      - {series: 'turnscope_file_absences_total{job="wiped"}', values: "0 1x30"}
    alert_rule_test:
      - eval_time: 3m
        alertname: TurnscopeSpansLost
        exp_alerts:
          - exp_labels: {job: brief, severity: critical}
            exp_annotations: {summary: brief lost spans in the last 10 minutes}
          - exp_labels: {job: refused, severity: critical}
            exp_annotations: {summary: refused lost spans in the last 10 minutes}
      - eval_time: 3m
        alertname: TurnscopeRowsLost
        exp_alerts:
          - exp_labels: {job: wiped, severity: critical}
            exp_annotations: {summary: "wiped could not write its events file, or the file vanished"}
      - {eval_time: 20m, alertname: TurnscopeSpansLost, exp_alerts: []}

  - name: silence matters only during a run
    interval: 1m
    input_series:
      - {series: 'turnscope_runs_active{job="cut-off"}', values: "0 1 1 stale"}
      - {series: 'turnscope_runs_active{job="finished"}', values: "1 1 0 stale"}
      - {series: 'turnscope_runs_active{job="working"}', values: "1x10"}
      - {series: 'up{job="collector"}', values: "1 1 0x10"}
    alert_rule_test:
      - eval_time: 8m
        alertname: TurnscopeTelemetryMissing
        exp_alerts:
          - exp_labels: {job: cut-off, severity: critical}
            exp_annotations: {summary: cut-off fell silent while a run was active}
      - eval_time: 8m
        alertname: TurnscopeCollectorDown
        exp_alerts:
          - exp_labels: {job: collector, severity: critical}
            exp_annotations: {summary: Prometheus cannot reach the collector}

  - name: the error rate fires above 20%, not at it
    interval: 1m
    input_series:
      - {series: 'turnscope_tool_calls_total{job="bad",turnscope_outcome="ok"}', values: "0+3x20"}
      - {series: 'turnscope_tool_calls_total{job="bad",turnscope_outcome="protocol"}', values: "0+1x20"}
      - {series: 'turnscope_tool_calls_total{job="edge",turnscope_outcome="ok"}', values: "0+4x20"}
      - {series: 'turnscope_tool_calls_total{job="edge",turnscope_outcome="crash"}', values: "0+1x20"}
      - {series: 'turnscope_tool_calls_total{job="few",turnscope_outcome="crash"}', values: "_x12 2x8"}
    alert_rule_test:
      - eval_time: 15m
        alertname: TurnscopeToolErrorRate
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations: {summary: More than 20% of the tool calls of bad fail}

  - name: spans that stay in the spool fire, and those that pass through it do not
    interval: 1m
    input_series:
      - {series: 'turnscope_spans_spooled{job="held"}', values: "0 8x20"}
      - {series: 'turnscope_spans_spooled{job="bridged"}', values: "0 8x5 0x15"}
    alert_rule_test:
      - eval_time: 18m
        alertname: TurnscopeSpansWaiting
        exp_alerts:
          - exp_labels: {job: held, severity: warning}
            exp_annotations: {summary: "held has spans in its spool: see turnscope spool list"}
