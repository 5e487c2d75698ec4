//! The part of a proxy that knows MCP. It does no I/O of its own.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use sha2::{Digest, Sha256};

use super::context::Http;
use super::json::{Json, pick};
use super::link::{Asked, Link};
use super::unfinished::Unfinished;
use super::waiting::Waiting;
use crate::hex::Hex;
use crate::redact::name;
use crate::sync::lock;
use crate::{Alert, AlertKind, Outcome, Run};

/// Traces the traffic to one server from the bytes of its messages.
///
/// ```
/// use turnscope::mcp::Tap;
///
/// let run = turnscope::run("proxy").start();
/// let link = Tap::new(&run, "files").pipe();
/// let for_the_server = link.client_sent(br#"{"id":1,"method":"tools/call","params":{"name":"Read"}}"#);
/// link.server_sent(br#"{"id":1,"result":{"content":[]}}"#);
/// ```
#[derive(Clone)]
pub struct Tap(Arc<Shared>);

pub(super) struct Shared {
    pub(super) run: Run,
    pub(super) asked: Waiting<Asked>,
    pub(super) unfinished: Unfinished,
    pub(super) links: AtomicU64,
    pub(super) unread: AtomicU64,
    pub(super) requests: AtomicU64,
    pub(super) server_has_spoken: AtomicBool,
    learned: Mutex<Learned>,
}

/// What the server has said about itself.
#[derive(Default)]
pub(super) struct Learned {
    pub(super) server: Arc<str>,
    pub(super) protocol_version: Option<String>,
    pub(super) tools_sha: Option<Arc<str>>,
    tool_pages: Sha256,
    server_may_name_itself: bool,
}

impl Tap {
    /// Calls whose client has no run of its own belong to `run`.
    pub fn new(run: &Run, server: &str) -> Self {
        Self(Arc::new(Shared {
            run: run.clone(),
            asked: Waiting::default(),
            unfinished: Unfinished::default(),
            links: AtomicU64::new(0),
            unread: AtomicU64::new(0),
            requests: AtomicU64::new(0),
            server_has_spoken: AtomicBool::new(false),
            learned: Mutex::new(Learned {
                server: server.into(),
                ..Learned::default()
            }),
        }))
    }

    /// Lets the name that the server reports in its handshake replace the one given.
    #[must_use]
    pub fn named_by_server(self) -> Self {
        self.0.learned().server_may_name_itself = true;
        self
    }

    /// A link for a connection that carries every message, as stdio does.
    pub fn pipe(&self) -> Link {
        Link::new(&self.0, None)
    }

    /// A link for one Streamable HTTP request and its reply.
    pub fn http(&self, request: &http::request::Parts) -> Link {
        Link::new(&self.0, Some(Http::read(request)))
    }

    /// How many requests the clients have sent.
    pub fn requests(&self) -> u64 {
        self.0.requests.load(Relaxed)
    }

    /// Whether the server has sent a JSON-RPC message, one too large to read, or any HTTP reply.
    pub fn server_has_spoken(&self) -> bool {
        self.0.server_has_spoken.load(Relaxed)
    }

    /// Ends every call that is still open, and raises an alert if messages went by untraced.
    pub fn close(&self, outcome: Outcome) {
        self.0.asked.end(|_| true, outcome);
        self.0.unfinished.end_all(outcome);
        let unread = self.0.unread.swap(0, Relaxed);
        if unread > 0 {
            let message =
                format!("{unread} messages were passed on untraced: not JSON-RPC, or too large");
            self.0
                .run
                .0
                .announce(Alert::new(AlertKind::MessagesUntraced, message));
        }
    }
}

impl Shared {
    pub(super) fn learned(&self) -> MutexGuard<'_, Learned> {
        lock(&self.learned)
    }

    /// From the result of `initialize` or `server/discover`.
    pub(super) fn learn_server(&self, result: Json<'_>) {
        let [version, info, meta] = pick(Some(result), ["protocolVersion", "serverInfo", "_meta"]);
        let [info_in_meta] = pick(meta, ["io.modelcontextprotocol/serverInfo"]);
        let [server] = pick(info.or(info_in_meta), ["name"]);
        let mut learned = self.learned();
        learned.protocol_version = version.and_then(Json::string).map(|version| name(&version));
        if let Some(server) = server
            .and_then(Json::string)
            .filter(|_| learned.server_may_name_itself)
        {
            learned.server = name(&server).into();
        }
    }

    /// `tools_sha` is of the `tools` array's exact bytes, page after page.
    pub(super) fn learn_tools(&self, page: Json<'_>, continues_list: bool) {
        let Some(tools) = page.get("tools") else {
            return;
        };
        let mut learned = self.learned();
        if !continues_list {
            learned.tool_pages = Sha256::new();
        }
        learned.tool_pages.update(tools.text());
        let sha = Arc::from(&*Hex::<64>::new(&learned.tool_pages.clone().finalize()));
        self.run.tools_sha(|| Some(Arc::clone(&sha)));
        learned.tools_sha = Some(sha);
    }
}

impl fmt::Debug for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tap")
            .field("run", &self.0.run)
            .finish_non_exhaustive()
    }
}
