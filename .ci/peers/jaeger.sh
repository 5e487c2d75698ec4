# shellcheck shell=bash
# Starts Jaeger v2 and Prometheus on loopback, with the compose stack's configuration.

if [ ! -x "$CACHE/jaeger" ]; then
  need go golang-go
  rm -rf "$CACHE/jaeger-build"
  mkdir -p "$CACHE/jaeger-build"
  (
    cd "$CACHE/jaeger-build" || exit
    # Module v1.75.0 holds Jaeger 2.12.0. The Go module proxy has no version for the one that
    # docker-compose.yml pins, because its tag says v2 and its module path does not.
    go mod init jaegertool
    go get -tool github.com/jaegertracing/jaeger/cmd/jaeger@v1.75.0
    go build -o "$CACHE/jaeger" github.com/jaegertracing/jaeger/cmd/jaeger
  )
fi
need prometheus prometheus
need curl curl

read -r query query_grpc otlp_grpc otlp_http metrics prometheus < <(free_ports 6)
JAEGER_QUERY_PORT=$query JAEGER_QUERY_GRPC_PORT=$query_grpc JAEGER_OTLP_GRPC_PORT=$otlp_grpc \
  JAEGER_OTLP_HTTP_PORT=$otlp_http JAEGER_METRICS_PORT=$metrics OTEL_TRACES_SAMPLER=always_off \
  serve jaeger "http://127.0.0.1:$query/api/v3/services" "$CACHE/jaeger" --config deploy/jaeger.yaml

cp deploy/alerts.yml "$SCRATCH"
sed "s/jaeger:8889/127.0.0.1:$metrics/" deploy/prometheus.yml >"$SCRATCH/prometheus.yml"
serve prometheus "http://127.0.0.1:$prometheus/-/ready" prometheus --config.file="$SCRATCH/prometheus.yml" \
  --storage.tsdb.path="$SCRATCH/prometheus" --web.listen-address="127.0.0.1:$prometheus"

export TURNSCOPE_TEST_JAEGER_OTLP="http://127.0.0.1:$otlp_http"
export TURNSCOPE_TEST_JAEGER_GRPC="http://127.0.0.1:$otlp_grpc"
export TURNSCOPE_TEST_JAEGER_QUERY="http://127.0.0.1:$query"
export TURNSCOPE_TEST_PROMETHEUS="http://127.0.0.1:$prometheus"
