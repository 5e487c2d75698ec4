//! The `turnscope` command, tested as a process.

mod proxy_http;
mod proxy_process;
mod proxy_stdio;
mod support;
