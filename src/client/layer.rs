//! What the layers of all clients are set up with.

use std::sync::Arc;

/// Traces a client's model calls: a `reqwest-middleware` middleware, and a tower layer for
/// `async-openai`.
///
/// Put it inside any layer that retries, so that it sees each attempt.
#[derive(Clone, Debug, Default)]
pub struct TraceModels {
    pub(super) provider: Option<Arc<str>>,
}

impl TraceModels {
    /// Names the provider after the host or, if that is not well known, after the API's maker.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the provider of every call, as for a gateway or a server of your own.
    #[must_use]
    pub fn provider(self, provider: impl AsRef<str>) -> Self {
        Self {
            provider: Some(provider.as_ref().into()),
        }
    }
}
