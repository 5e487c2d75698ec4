//! The library, tested through its public API.

mod concurrency;
mod demo;
mod events_file;
mod exit;
mod export_grpc;
mod export_load;
mod export_replies;
mod export_settings;
mod export_tls;
mod foreign_spans;
mod leaks;
mod mcp_messages;
mod mcp_sdks;
mod mcp_wrappers;
mod metrics;
mod model_sdks;
mod outcomes;
mod privacy;
mod reading;
mod redaction;
mod retries;
mod settings;
mod spans;
mod spool;
mod subscribers;
mod support;
