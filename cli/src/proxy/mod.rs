//! `turnscope proxy`: traces an MCP server with no change to its code or its client's.

mod http;
mod os;
mod recording;
mod stdio;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::process::ExitCode;

use clap::Args;

/// The largest message that is traced. A larger one is streamed on as it came.
const MAX_MESSAGE: usize = 64 * 1024 * 1024;

#[derive(Args)]
#[command(after_help = "Examples:
  turnscope proxy --server files --events-file ~/events.jsonl -- python server.py
  turnscope proxy --listen 8931 --upstream http://localhost:8000/mcp

With a command, the exit status is the server's.")]
pub(crate) struct ProxyArgs {
    /// The server's name in spans and rows [default: the name that it reports]
    #[arg(long, value_name = "NAME")]
    server: Option<String>,

    /// Where rows go, or `off` [default: EVENTS_FILE, else the user's state folder]
    #[arg(long, value_name = "FILE")]
    events_file: Option<OsString>,

    /// The run for calls that bring none. Give several proxies the same one to group them
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,

    /// The collector's base URL [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,

    /// Add no trace context to requests, for a server that refuses `_meta`
    #[arg(long)]
    no_trace_context: bool,

    /// Where to serve Streamable HTTP: a port on 127.0.0.1, or IP:PORT
    #[arg(long, value_name = "ADDR", requires = "upstream", value_parser = http::listen_address)]
    listen: Option<SocketAddr>,

    /// The MCP endpoint of the Streamable HTTP server
    #[arg(long, value_name = "URL", requires = "listen")]
    upstream: Option<String>,

    /// The stdio server's command and its arguments
    #[arg(
        last = true,
        required_unless_present = "upstream",
        conflicts_with = "upstream"
    )]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &ProxyArgs) -> anyhow::Result<ExitCode> {
    match args.listen.zip(args.upstream.as_deref()) {
        Some((listen, upstream)) => http::run(args, listen, upstream),
        None => stdio::run(args, &args.command),
    }
}
