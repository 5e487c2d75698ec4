//! The `turnscope` command, tested as a process.

mod arrival;
mod proxy_http;
mod proxy_process;
mod proxy_stdio;
mod support;
mod cost;
mod gate;
mod inputs;
mod report;
mod report_page;
mod tree;
