//! What the server has said about itself.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::json::Json;
use turnscope::mcp::proxy::META;

/// A longer name is ignored, since it would be on every row.
const MAX_NAME: usize = 512;

#[derive(Default)]
pub(super) struct ServerInfo {
    pub(super) name: Arc<str>,
    /// False if the user chose the name.
    pub(super) may_name_itself: bool,
    pub(super) has_answered: bool,
    pub(super) protocol_version: Option<String>,
    pub(super) tools_sha: Option<Arc<str>>,
    tool_pages: Sha256,
}

impl ServerInfo {
    /// Takes the server's name from the handshake, or from the `_meta` of any other result.
    pub(super) fn learn(&mut self, method: &str, result: &Json<'_>) {
        self.has_answered = true;
        let mut info = &result[META]["io.modelcontextprotocol/serverInfo"];
        if matches!(method, "initialize" | "server/discover") {
            self.protocol_version = result["protocolVersion"].string().map(String::from);
            if result["serverInfo"].is_given() {
                info = &result["serverInfo"];
            }
        }
        if let Some(own) = info["name"].string().filter(|_| self.may_name_itself)
            && (1..=MAX_NAME).contains(&own.len())
            && *own != *self.name
        {
            self.name = own.into();
        }
    }

    /// `tools_sha` is of the `tools` array's exact bytes, page after page.
    pub(super) fn learn_tools(&mut self, tools: &Json<'_>, continues_list: bool) -> &Arc<str> {
        if !continues_list {
            self.tool_pages = Sha256::new();
        }
        self.tool_pages.update(tools.text());
        let sha = self.tool_pages.clone().finalize();
        let sha: String = sha.iter().map(|byte| format!("{byte:02x}")).collect();
        self.tools_sha.insert(sha.into())
    }
}
