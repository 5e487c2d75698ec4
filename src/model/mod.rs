//! Reads what providers are sent and what they answer. It knows no HTTP client and no span.

mod body;
mod digest;
mod events;
mod reply;
mod request;
mod skim;
mod tools;

pub(crate) use self::body::bytes_of;
pub(crate) use self::reply::ReplyReader;
pub(crate) use self::request::Request;
pub(crate) use self::tools::tool_shas;
