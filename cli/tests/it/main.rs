//! The `turnscope` command, tested as a process.

mod check_baseline;
mod check_causes;
mod check_expectations;
mod cost;
mod damage;
mod delivery;
mod diff;
mod findings;
mod gate;
mod gate_evidence;
mod inputs;
mod money;
mod picking;
mod proxy_http;
mod proxy_http_recovery;
mod proxy_odd_peers;
mod proxy_process;
mod proxy_restarts;
mod proxy_stdio;
#[cfg(unix)]
mod receive;
mod report;
#[cfg(unix)]
mod report_page;
mod rotation;
mod run_model;
mod show;
mod stored_files;
mod support;
mod tree;
mod tree_cost;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod tree_running;
mod watch_pipe;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod watch_terminal;
