//! A code-review agent works on this repository through three MCP servers.
//!
//! ```text
//! cargo run --example demo
//! cargo run --example demo -- --scenario wander
//! cargo run --example demo -- --model-url http://127.0.0.1:8080/v1 --model NAME
//! ```
//!
//! The tools do real work. The model is scripted, unless an OpenAI-compatible endpoint is given;
//! its key comes from `OPENAI_API_KEY`.

#![allow(clippy::print_stdout)]

mod agent;
mod model;
mod script;
mod servers;
mod toolbox;

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use turnscope::events::{Reader, TreeBuilder};

use self::model::Model;
use self::script::Scenario;
use self::servers::ServerName;
use self::toolbox::Toolbox;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A code-review agent, traced by turnscope.
#[derive(Parser)]
struct Options {
    /// What the scripted model does
    #[arg(long, value_enum, default_value_t = Scenario::Review)]
    scenario: Scenario,
    /// The base URL of an OpenAI-compatible endpoint, to use in place of the script
    #[arg(long, requires = "model")]
    model_url: Option<String>,
    /// The model to ask for at that endpoint
    #[arg(long, requires = "model_url")]
    model: Option<String>,
    /// What the agent is asked to do
    #[arg(
        long,
        default_value = "Review the use of unsafe code in this repository, and file a report."
    )]
    goal: String,
    /// At exit, keep trying to deliver spans for this many seconds
    #[arg(long, value_name = "SECONDS")]
    deliver_within: Option<u64>,
    /// Be one of the MCP servers; the agent starts them this way
    #[arg(long, value_enum, hide = true)]
    serve: Option<ServerName>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let shut_down = |telemetry: turnscope::Telemetry| match options.deliver_within {
        Some(seconds) => telemetry.shutdown_within(Duration::from_secs(seconds)),
        None => telemetry.shutdown(),
    };
    if let Some(server) = options.serve {
        // The agent's own alert is enough for the terminal. The servers' are in the file.
        let telemetry = turnscope::builder()
            .service(server.as_str())
            .quiet()
            .init()?;
        servers::serve(server).await?;
        let _ = shut_down(telemetry);
        return Ok(());
    }

    let telemetry = turnscope::builder().service("reviewer").init()?;
    let model = match options.model_url.clone().zip(options.model.clone()) {
        Some((url, name)) => Model::Endpoint { url, name },
        None => Model::Scripted(options.scenario),
    };
    println!("Model: {model}");
    let toolbox = Toolbox::start(options.deliver_within).await?;
    let review = agent::review(&options.goal, &model, &toolbox).await;
    toolbox.stop().await?;
    let review = review?;

    let events_file = telemetry.events_file().map(Path::to_owned);
    let delivery = shut_down(telemetry);
    if let Some(path) = &events_file {
        print_tree(path, &review.run_id);
    }
    println!(
        "The agent made {} tool calls, and saw {} fail.",
        review.calls, review.failures
    );
    println!(
        "{}",
        review.report.as_deref().unwrap_or("It filed no report.")
    );
    match delivery {
        Ok(counts) if counts.spans.delivered > 0 => println!(
            "In Jaeger: http://127.0.0.1:16686/trace/{}",
            review.trace_id
        ),
        Ok(_) => println!(
            "Export is off, or trace {} was sampled out.",
            review.trace_id
        ),
        Err(incomplete) => println!(
            "Not exported: {incomplete}. For Jaeger, run `docker compose up`; trace {} then follows with `turnscope replay`.",
            review.trace_id
        ),
    }
    Ok(())
}

/// The file may hold other runs too.
fn print_tree(path: &Path, run_id: &str) {
    let Ok(file) = File::open(path) else { return };
    let mut tree = TreeBuilder::default();
    let _ = Reader::new("events", file).for_each(|row| {
        if let Some(row) = row.ok().filter(|row| row.run_id() == Some(run_id)) {
            tree.push(row);
        }
    });
    println!("\n{}", tree.finish());
}
