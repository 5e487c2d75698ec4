//! The tokens that have been counted below a span, which tell a parent's totals from new usage.
//!
//! A span closes after all its children, so each passes its sum to its parent as it closes.

use std::sync::Arc;

use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::live::LiveSpan;

/// Input and output tokens.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Tokens(pub(super) u64, pub(super) u64);

impl Tokens {
    pub(super) fn below<'a>(span: &SpanRef<'a, impl LookupSpan<'a>>) -> Self {
        span.extensions().get().copied().unwrap_or_default()
    }

    pub(super) fn add_below<'a>(self, span: &SpanRef<'a, impl LookupSpan<'a>>) {
        let mut extensions = span.extensions_mut();
        let earlier = extensions.remove().unwrap_or_default();
        extensions.insert(self.plus(earlier));
    }

    fn plus(self, Self(input, output): Self) -> Self {
        Self(self.0.saturating_add(input), self.1.saturating_add(output))
    }
}

/// `counted` is what the span has added at its close, other than by its own live span.
pub(super) fn pass_up<'a>(span: &SpanRef<'a, impl LookupSpan<'a>>, counted: Tokens) {
    let extensions = span.extensions();
    let billed = extensions
        .get::<Arc<LiveSpan>>()
        .and_then(|live| live.billed.get());
    let (input, output) = billed.copied().unwrap_or_default();
    let below = extensions.get::<Tokens>().copied().unwrap_or_default();
    let sum = below.plus(counted).plus(Tokens(input, output));
    drop(extensions);
    if sum != Tokens::default()
        && let Some(parent) = span.parent()
    {
        sum.add_below(&parent);
    }
}
