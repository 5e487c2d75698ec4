//! Durable delivery of spans over OTLP.
