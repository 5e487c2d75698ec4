//! The `turnscope` command, tested as a process.

mod cost;
mod delivery;
mod gate;
mod inputs;
mod picking;
mod proxy_http;
mod proxy_http_recovery;
mod proxy_odd_peers;
mod proxy_process;
mod proxy_restarts;
mod proxy_stdio;
mod report;
mod report_page;
mod support;
mod tree;
