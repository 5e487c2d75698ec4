//! Commands about whether spans arrive: `doctor`, `replay`, `spool` and `verify`.

pub(crate) mod doctor;
mod jaeger;
pub(crate) mod replay;
mod shared;
pub(crate) mod spool;
pub(crate) mod verify;
