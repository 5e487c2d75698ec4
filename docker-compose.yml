# `docker compose up` runs the demo twice: a good run, and one that wanders.
# Then open Jaeger at http://127.0.0.1:16686.
services:
  jaeger:
    image: jaegertracing/jaeger:2.20.0
    command: ["--config", "/etc/jaeger/jaeger.yaml"]
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
      OTEL_TRACES_SAMPLER: always_off # Jaeger would trace its own queries into the list.
    volumes:
      - ./deploy/jaeger.yaml:/etc/jaeger/jaeger.yaml:ro
    ports:
      - "127.0.0.1:16686:16686" # UI and query API
      - "127.0.0.1:4317:4317" # OTLP over gRPC
      - "127.0.0.1:4318:4318" # OTLP over HTTP

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports:
      - "127.0.0.1:9090:9090"

  demo: &demo
    build:
      context: .
      dockerfile: deploy/Dockerfile
    # Jaeger may still be starting, and no later process will read this container's spool.
    command: ["--deliver-within", "30"]
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
      OTEL_METRICS_EXPORTER: otlp
    depends_on: [jaeger]

  demo-wander:
    <<: *demo
    command: ["--deliver-within", "30", "--scenario", "wander"]
