//! What the tests share.

pub(crate) mod again;
pub(crate) mod asking;
pub(crate) mod authority;
mod captured;
pub(crate) mod collector;
pub(crate) mod exporting;
pub(crate) mod http;
pub(crate) mod mcp;
pub(crate) mod model;
pub(crate) mod scratch;
pub(crate) mod stage;
