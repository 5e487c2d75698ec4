//! Export by hand: what `turnscope doctor`, `replay` and `spool` do.
//!
//! Everything here blocks on the network or the disk, so call it outside any async runtime.

mod recorded;
mod resolved;
mod sender;
mod spooled;

pub use self::recorded::{RecordedSpan, recorded_spans};
pub use self::resolved::{Admin, events_file_variable};
pub use self::sender::{Sender, Sent};
pub use self::spooled::{SpoolState, SpooledBatch};
pub use crate::export::transport::SendError;
