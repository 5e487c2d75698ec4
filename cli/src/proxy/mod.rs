//! `turnscope proxy`: traces an MCP server with no change to its code or its client's.

mod args;
mod http;
mod os;
mod recording;
mod stdio;
mod tap;

use std::process::ExitCode;

pub(crate) use self::args::ProxyArgs;

pub(crate) fn run(args: &ProxyArgs) -> anyhow::Result<ExitCode> {
    match args.listen.zip(args.upstream.as_deref()) {
        Some((listen, upstream)) => http::run(args, listen, upstream),
        None => stdio::run(args, &args.command),
    }
}
