//! The log that `init` writes to stderr.

use std::io::{self, Write};
use std::sync::Arc;

use tracing::Subscriber;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{EnvFilter, FilterExt, filter_fn};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, fmt};

use super::log_fields::RedactedFields;
use crate::keys::is_rmcp_target;
use crate::layer::Recorder;
use crate::redact::is_content_callsite;

pub(super) fn layer<S>(directives: Option<&str>, recorder: Arc<Recorder>) -> impl Layer<S> + use<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let wanted = EnvFilter::builder()
        .with_default_directive(LevelFilter::WARN.into())
        .parse_lossy(directives.unwrap_or_default());
    let of_filter = Arc::clone(&recorder);
    fmt::layer()
        .fmt_fields(RedactedFields(Arc::clone(&recorder)))
        .with_ansi(false)
        .log_internal_errors(false)
        .with_writer(move || RedactedStderr(Arc::clone(&recorder)))
        .with_filter(
            wanted.and(
                filter_fn(move |metadata| {
                    !is_rmcp_target(metadata.target())
                        && (of_filter.scrubber.capture_content || !is_content_callsite(metadata))
                })
                .with_max_level_hint(LevelFilter::TRACE),
            ),
        )
}

struct RedactedStderr(Arc<Recorder>);

impl Write for RedactedStderr {
    /// The log layer hands over each event whole.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        let clean = self.0.scrubber.redactor.apply_own_patterns(text.trim_end());
        io::stderr()
            .write_all(format!("{clean}\n").as_bytes())
            .map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
