//! What was said, for those who opt in: any API's messages in the GenAI conventions' shape.

mod answer;
mod convert;
mod file;
mod fit;
mod part;
mod transcript;

pub(crate) use self::answer::Answer;
pub(crate) use self::convert::{message_parts, request_parts, result_part};
#[cfg(feature = "cli")]
pub use self::file::{CONTENT_SCHEMA, content_files};
pub(crate) use self::file::{ContentFile, Origin};
pub(crate) use self::fit::{as_instructions, as_messages};
pub(crate) use self::part::{Kind, Part};
pub(crate) use self::transcript::Transcript;
