// Turns OpenTelemetry on, as a user of the TypeScript SDK would.

import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";

/** Exports each span as it ends, if the test gave a collector. */
export function startTelemetry(service) {
  if (!process.env.PEER_OTLP) return;
  const exporter = new OTLPTraceExporter({ url: `${process.env.PEER_OTLP}/v1/traces` });
  new NodeTracerProvider({
    resource: resourceFromAttributes({ "service.name": service }),
    spanProcessors: [new SimpleSpanProcessor(exporter)],
  }).register();
}
