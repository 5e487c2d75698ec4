//! Which spans and events belong in a trace.

use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Level, Metadata};
use tracing_subscriber::layer::{Context, Filter};

use crate::keys;

/// Crates that export runs on, whose events would feed back into it.
const TRANSPORT: [&str; 9] = [
    "opentelemetry",
    "hyper",
    "h2",
    "reqwest",
    "ureq",
    "rustls",
    "tonic",
    "tower",
    "sse_stream",
];

fn crate_of(target: &str) -> &str {
    target.split(':').next().unwrap_or(target)
}

pub(super) fn is_traced(metadata: &Metadata<'_>) -> bool {
    let (target, name) = (metadata.target(), crate_of(metadata.target()));
    // Our log events repeat what our spans say.
    let ours = name == "turnscope" && target != keys::TARGET;
    let transport =
        TRANSPORT.contains(&name) || name.starts_with("opentelemetry") || name == "hyper_util";
    *metadata.level() <= Level::INFO && !ours && !transport && !keys::is_rmcp_target(target)
}

pub(super) struct Traced;

impl<S> Filter<S> for Traced {
    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        metadata.target() == keys::TARGET || is_traced(metadata)
    }

    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_traced(metadata) {
            Interest::always()
        } else {
            Interest::never()
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }
}
