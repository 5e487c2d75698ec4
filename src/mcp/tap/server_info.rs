//! What the server has said about itself.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::hex::Hex;
use crate::mcp::context::META;
use crate::mcp::json::Json;
use crate::record::bounded;

#[derive(Default)]
pub(super) struct ServerInfo {
    pub(super) name: Arc<str>,
    /// False if the user chose the name.
    pub(super) may_name_itself: bool,
    pub(super) protocol_version: Option<String>,
    pub(super) tools_sha: Option<Arc<str>>,
    tool_pages: Sha256,
}

impl ServerInfo {
    /// Takes the server's name from the handshake, or from the `_meta` of any other result.
    pub(super) fn learn(&mut self, method: &str, result: &Json<'_>) {
        let mut info = &result[META]["io.modelcontextprotocol/serverInfo"];
        if matches!(method, "initialize" | "server/discover") {
            self.protocol_version = result["protocolVersion"]
                .string()
                .map(|text| bounded(&text));
            if result["serverInfo"].is_given() {
                info = &result["serverInfo"];
            }
        }
        if let Some(own) = info["name"].string().filter(|_| self.may_name_itself)
            && !own.is_empty()
            && *own != *self.name
        {
            self.name = bounded(&own).into();
        }
    }

    /// `tools_sha` is of the `tools` array's exact bytes, page after page.
    pub(super) fn learn_tools(&mut self, tools: &Json<'_>, continues_list: bool) {
        if !continues_list {
            self.tool_pages = Sha256::new();
        }
        self.tool_pages.update(tools.text());
        let sha = Hex::<64>::new(&self.tool_pages.clone().finalize());
        self.tools_sha = Some(Arc::from(&*sha));
    }
}
