# shellcheck shell=bash
# Starts an OpenTelemetry Collector with deploy/collector.yaml, in front of the Jaeger that
# jaeger.sh has started. Neither Debian nor conda-forge has one, so its own builder makes one with
# only the OTLP receiver and exporter.

collector_version=v0.155.0
collector="$CACHE/otelcol-$collector_version"
if [ ! -x "$collector/otelcol" ]; then
  need go golang-go
  cat >"$SCRATCH/otelcol-manifest.yaml" <<EOF
dist:
  name: otelcol
  output_path: $collector
receivers:
  - gomod: go.opentelemetry.io/collector/receiver/otlpreceiver $collector_version
exporters:
  - gomod: go.opentelemetry.io/collector/exporter/otlpexporter $collector_version
EOF
  go run "go.opentelemetry.io/collector/cmd/builder@$collector_version" --config "$SCRATCH/otelcol-manifest.yaml"
fi

read -r collector_http collector_metrics < <(free_ports 2)
COLLECTOR_ADDRESS="127.0.0.1:$collector_http" JAEGER_ADDRESS="${TURNSCOPE_TEST_JAEGER_GRPC#http://}" \
  serve otelcol "http://127.0.0.1:$collector_metrics/metrics" "$collector/otelcol" --config deploy/collector.yaml \
  --config "yaml:service::telemetry::metrics::readers: [{pull: {exporter: {prometheus: {host: 127.0.0.1, port: $collector_metrics}}}}]"
if grep -i deprecat "$SCRATCH/otelcol.log"; then
  echo "deploy/collector.yaml uses something that the Collector has deprecated." >&2
  exit 1
fi

export TURNSCOPE_TEST_COLLECTOR_OTLP="http://127.0.0.1:$collector_http"
