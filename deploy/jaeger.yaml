# Jaeger v2 with traces in memory. It also takes OTLP metrics and exposes them to Prometheus.
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [jaeger_storage_exporter]
    metrics:
      receivers: [otlp]
      exporters: [prometheus]
  telemetry:
    metrics:
      level: none

extensions:
  jaeger_storage:
    backends:
      memory_store:
        memory:
          max_traces: 100000
  jaeger_query:
    storage:
      traces: memory_store
    http:
      endpoint: "${env:JAEGER_LISTEN_HOST:-127.0.0.1}:${env:JAEGER_QUERY_PORT:-16686}"
    grpc:
      endpoint: "127.0.0.1:${env:JAEGER_QUERY_GRPC_PORT:-16685}"

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: "${env:JAEGER_LISTEN_HOST:-127.0.0.1}:${env:JAEGER_OTLP_GRPC_PORT:-4317}"
      http:
        endpoint: "${env:JAEGER_LISTEN_HOST:-127.0.0.1}:${env:JAEGER_OTLP_HTTP_PORT:-4318}"

processors:
  batch:

exporters:
  jaeger_storage_exporter:
    trace_storage: memory_store
  prometheus:
    endpoint: "${env:JAEGER_LISTEN_HOST:-127.0.0.1}:${env:JAEGER_METRICS_PORT:-8889}"
