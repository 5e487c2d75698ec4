//! The layer that applications add to their subscriber.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Dispatch, Event, Metadata, Subscriber};
use tracing_subscriber::layer::{self, Context, Identity, Layer as _};
use tracing_subscriber::registry::LookupSpan;

use super::bridge::Bridge;
use super::filter::{Traced, is_traced};
use super::live::Tracker;

/// The `tracing` layer, from [`Builder::build`](crate::Builder::build).
///
/// It carries its own filter: spans and events at INFO and above, except those of rmcp and of the
/// HTTP and OpenTelemetry crates. It may stand anywhere in a subscriber built on
/// [`Registry`](tracing_subscriber::Registry), also inside an `Option`, a `Box` or a `reload` layer.
pub struct Layer<S> {
    inner: Box<dyn layer::Layer<S> + Send + Sync>,
    /// A per-layer filter panics unless it was registered, and a layer that `reload` swaps in
    /// never is. So the filter is only put on in `on_layer`.
    filtered: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a> + Send + Sync> Layer<S> {
    pub(crate) fn new(tracker: Arc<Tracker>) -> Self {
        Self {
            inner: Bridge::new(tracker).boxed(),
            filtered: false,
        }
    }
}

impl<S> fmt::Debug for Layer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layer").finish_non_exhaustive()
    }
}

macro_rules! forward {
    ($($method:ident($($arg:ident: $ty:ty),*) $(-> $ret:ty)?;)*) => {$(
        #[inline]
        fn $method(&self, $($arg: $ty),*) $(-> $ret)? {
            self.inner.$method($($arg),*)
        }
    )*};
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> layer::Layer<S> for Layer<S> {
    fn on_layer(&mut self, subscriber: &mut S) {
        let bridge = std::mem::replace(&mut self.inner, Box::new(Identity::new()));
        self.inner = Box::new(bridge.with_filter(Traced));
        self.filtered = true;
        self.inner.on_layer(subscriber);
    }

    fn on_new_span(&self, attrs: &Attributes<'_>, id: &Id, ctx: Context<'_, S>) {
        if self.filtered || is_traced(attrs.metadata()) {
            self.inner.on_new_span(attrs, id, ctx);
        }
    }

    fn on_event(&self, event: &Event<'_>, ctx: Context<'_, S>) {
        if self.filtered || is_traced(event.metadata()) {
            self.inner.on_event(event, ctx);
        }
    }

    forward! {
        on_register_dispatch(dispatch: &Dispatch);
        register_callsite(metadata: &'static Metadata<'static>) -> Interest;
        enabled(metadata: &Metadata<'_>, ctx: Context<'_, S>) -> bool;
        event_enabled(event: &Event<'_>, ctx: Context<'_, S>) -> bool;
        max_level_hint() -> Option<LevelFilter>;
        on_record(id: &Id, values: &Record<'_>, ctx: Context<'_, S>);
        on_follows_from(id: &Id, follows: &Id, ctx: Context<'_, S>);
        on_enter(id: &Id, ctx: Context<'_, S>);
        on_exit(id: &Id, ctx: Context<'_, S>);
        on_close(id: Id, ctx: Context<'_, S>);
    }

    #[allow(unsafe_code)]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        // SAFETY: the pointer comes from a field, which is only replaced through `&mut self`.
        unsafe { self.inner.downcast_raw(id) }
    }
}
