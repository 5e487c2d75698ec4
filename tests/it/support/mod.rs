//! What the tests share.

pub(crate) mod collector;
pub(crate) mod scratch;
