# An OpenTelemetry Collector that takes spans from many hosts and passes them on to Jaeger.
receivers:
  otlp:
    protocols:
      http:
        endpoint: "${env:COLLECTOR_ADDRESS:-0.0.0.0:4318}"

exporters:
  otlp_grpc:
    endpoint: "${env:JAEGER_ADDRESS:-jaeger:4317}"
    # A stock Jaeger has no TLS. Take this out for a backend that has.
    tls:
      insecure: true

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlp_grpc]
