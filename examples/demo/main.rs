//! A code-review agent works on this repository through three MCP servers.
//!
//! ```text
//! cargo run --example demo
//! cargo run --example demo -- --scenario wander
//! cargo run --example demo -- --runs 10 --plant lost-cache
//! cargo run --example demo -- --model-url http://127.0.0.1:8080/v1 --model NAME
//! ```
//!
//! The tools do real work. The model is scripted, unless an OpenAI-compatible endpoint is given;
//! its key comes from `OPENAI_API_KEY`.

#![allow(clippy::print_stdout)]

mod agent;
mod model;
mod plant;
mod script;
mod servers;
mod toolbox;

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use fastrand::Rng;
use turnscope::events::{Reader, TreeBuilder};

use self::agent::Review;
use self::model::Model;
use self::plant::Plant;
use self::script::{Scenario, Script};
use self::servers::ServerName;
use self::toolbox::Toolbox;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A code-review agent, traced by turnscope.
#[derive(Parser)]
struct Options {
    /// What the scripted model does [default: review, or noisy with --runs]
    #[arg(long, value_enum)]
    scenario: Option<Scenario>,
    /// Make this many runs, and print a line for each in place of its tree
    #[arg(long, value_name = "N")]
    runs: Option<usize>,
    /// A regression for `turnscope check` to find
    #[arg(long, value_enum, conflicts_with = "model_url")]
    plant: Option<Plant>,
    /// Makes the noisy runs the same each time, but for their timing
    #[arg(long)]
    seed: Option<u64>,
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

impl Options {
    fn scenario(&self) -> Scenario {
        let usual = self.runs.map_or(Scenario::Review, |_| Scenario::Noisy);
        self.scenario.unwrap_or(usual)
    }

    /// The model for one run.
    fn model(&self, random: &mut Rng) -> Model {
        match self.model_url.clone().zip(self.model.clone()) {
            Some((url, name)) => Model::Endpoint { url, name },
            None => Model::Scripted(Script::new(self.scenario(), self.plant, random)),
        }
    }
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
        servers::serve(server, options.plant).await?;
        let _ = shut_down(telemetry);
        return Ok(());
    }

    let telemetry = turnscope::builder().service("reviewer").init()?;
    let mut random = options.seed.map_or_else(Rng::new, Rng::with_seed);
    let prompt = agent::prompt(options.scenario() == Scenario::Noisy, options.plant);
    let toolbox = Toolbox::start().await?;
    if let Some(runs) = options.runs {
        for _ in 0..runs {
            let model = options.model(&mut random);
            let review =
                agent::review(&options.goal, &prompt, &model, &toolbox, options.plant).await?;
            let Review {
                run_id,
                calls,
                score,
                ..
            } = review;
            println!("Run {run_id} made {calls} tool calls, and scored {score}.");
        }
        toolbox.stop().await?;
        // An alert has said what was not exported.
        let _ = shut_down(telemetry);
        return Ok(());
    }
    let model = options.model(&mut random);
    println!("Model: {model}");
    let review = agent::review(&options.goal, &prompt, &model, &toolbox, options.plant).await;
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
