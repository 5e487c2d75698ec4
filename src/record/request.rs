//! An MCP request other than a tool call. It has a span but no row.

use super::attributes::Attributes;
use crate::events::Side;
use crate::keys;
use crate::names::Name;

#[derive(Clone, Debug, Default)]
pub(crate) struct RequestRecord {
    pub(crate) method: Name,
    /// What the span's name adds to the method, such as a prompt's name.
    pub(crate) target: Option<String>,
    pub(crate) server: Option<Name>,
    pub(crate) side: Option<Side>,
}

impl RequestRecord {
    pub(super) fn span_name(&self) -> String {
        match &self.target {
            Some(target) => [&self.method, " ", target].concat(),
            None => self.method.to_string(),
        }
    }

    pub(super) fn add_attributes(self, out: &mut Attributes) {
        out.name(keys::MCP_METHOD, self.method);
        out.name(keys::SERVER, self.server);
    }
}
