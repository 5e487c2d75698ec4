//! What the tests share.

#[cfg(unix)]
pub(crate) mod browser;
#[path = "../../../../tests/it/support/collector.rs"]
pub(crate) mod collector;
pub(crate) mod events;
pub(crate) mod live;
#[path = "../../../../tests/it/support/model/mod.rs"]
pub(crate) mod model;
pub(crate) mod pipes;
pub(crate) mod proxy;
pub(crate) mod sockets;
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub(crate) mod terminal;
