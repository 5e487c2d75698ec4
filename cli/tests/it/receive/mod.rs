//! `turnscope run` and `import`.

mod asked_calls;
mod codex_work;
mod counting;
mod dialects;
mod endings;
mod frameworks;
mod import;
mod killed;
mod limits;
mod order;
mod otlp;
mod process;
#[cfg(target_os = "linux")]
mod real_agents;
mod replies;
mod requests;
mod sessions;
mod several_agents;
mod timed;
mod traced;
