//! An agent in a pod or a CI job: on SIGTERM it stops, and keeps sending until its grace period
//! is nearly over, because no later process will read its spool.

#![allow(clippy::print_stdout)]

use std::error::Error;
use std::time::Duration;

#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};

/// Kubernetes sends SIGKILL 30 s after SIGTERM.
const GRACE_PERIOD: Duration = Duration::from_secs(25);

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<(), Box<dyn Error>> {
    let telemetry = turnscope::init()?;
    #[cfg(unix)]
    let mut stop = signal(SignalKind::terminate())?;
    #[cfg(windows)]
    let mut stop = tokio::signal::windows::ctrl_c()?;

    tokio::select! {
        result = work() => result?,
        // Dropping the work ends its run, turn and tool call as cancelled.
        _ = stop.recv() => {}
    }

    let counts = telemetry.shutdown_within(GRACE_PERIOD)?;
    println!("delivered {} spans", counts.spans.delivered);
    Ok(())
}

async fn work() -> std::io::Result<()> {
    let wait = async |_| {
        println!("working; try `kill {}`", std::process::id());
        tokio::time::sleep(Duration::from_secs(600)).await;
        Ok(())
    };
    let turn = async |_| turnscope::tool("Wait").trace(wait).await;
    let run = async |_| turnscope::turn().trace(turn).await;
    turnscope::run("worker").trace(run).await
}
