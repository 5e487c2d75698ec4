//! From other people's attributes to a record: the GenAI conventions, and a file for each dialect.

mod genai;
mod rig;

pub(crate) use genai::GenAi;
pub(crate) use rig::Rig;
