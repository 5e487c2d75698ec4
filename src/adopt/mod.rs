//! From other people's attributes to a record: the GenAI conventions, and a file for each dialect.

#[cfg(feature = "cli")]
pub(crate) mod agents_sdk;
#[cfg(feature = "cli")]
pub(crate) mod asked;
#[cfg(feature = "cli")]
pub(crate) mod claude_code;
#[cfg(feature = "cli")]
pub(crate) mod codex;
#[cfg(feature = "cli")]
pub(crate) mod evaluation;
#[cfg(feature = "cli")]
pub(crate) mod gemini_cli;
mod genai;
#[cfg(feature = "cli")]
pub(crate) mod openinference;
#[cfg(feature = "cli")]
pub(crate) mod pydantic_ai;
#[cfg(feature = "cli")]
pub(crate) mod received;
#[cfg(feature = "cli")]
pub(crate) mod requests;
mod rig;
#[cfg(feature = "cli")]
pub(crate) mod turnscope;
mod usage_keys;
#[cfg(feature = "cli")]
pub(crate) mod vercel;

pub(crate) use genai::GenAi;
pub(crate) use rig::Rig;
pub(crate) use usage_keys::conventional_usage_key;
