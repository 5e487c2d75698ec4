//! The proxy's command line.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};

use clap::Args;

#[derive(Args)]
#[command(after_help = "Examples:
  turnscope proxy --server files --events-file ~/events.jsonl -- python server.py
  turnscope proxy --listen 8931 --upstream http://localhost:8000/mcp

With a command, the exit status is the server's.")]
pub(crate) struct ProxyArgs {
    /// The server's name in spans and rows [default: the name that it reports]
    #[arg(long, value_name = "NAME")]
    pub(super) server: Option<String>,

    /// Where rows go, or `off` [default: EVENTS_FILE, else the user's state folder]
    #[arg(long, value_name = "FILE")]
    pub(super) events_file: Option<OsString>,

    /// The run for calls that bring none. Give several proxies the same one to group them
    #[arg(long, value_name = "ID")]
    pub(super) run_id: Option<String>,

    /// The collector's base URL [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    pub(super) otlp_endpoint: Option<String>,

    /// Add no trace context to requests, for a server that refuses `_meta`
    #[arg(long)]
    pub(super) no_trace_context: bool,

    /// Where to serve Streamable HTTP: a port on 127.0.0.1, or IP:PORT
    #[arg(long, value_name = "ADDR", requires = "upstream", value_parser = listen_address)]
    pub(super) listen: Option<SocketAddr>,

    /// The MCP endpoint of the Streamable HTTP server
    #[arg(long, value_name = "URL", requires = "listen")]
    pub(super) upstream: Option<String>,

    /// The stdio server's command and its arguments
    #[arg(
        last = true,
        required_unless_present = "upstream",
        conflicts_with = "upstream"
    )]
    pub(super) command: Vec<OsString>,
}

fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':');
    match port.parse() {
        Ok(port) => Ok(SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        Err(_) => text.parse().or(Err("expected a port, or IP:PORT")),
    }
}
