//! What a new project pays for each way to trace: crates, and a clean debug build.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

pub fn compare() -> Result<()> {
    let path = super::repository().canonicalize()?;
    let stock = r#"tracing = "0.1"
tracing-subscriber = { version = "0.3", features = ["json", "env-filter"] }
tracing-appender = "0.2"
tracing-opentelemetry = "0.34"
opentelemetry = "0.33"
opentelemetry_sdk = "0.33"
opentelemetry-otlp = { version = "0.33", features = ["reqwest-rustls", "gzip-http"] }"#;
    println!("\n## Added to a project\n\n| | crates | clean build, seconds |\n|---|--:|--:|");
    for (label, dependencies) in [
        (
            "turnscope, no default features",
            format!("turnscope = {{ path = {path:?}, default-features = false }}"),
        ),
        (
            "turnscope with rmcp",
            format!("turnscope = {{ path = {path:?} }}"),
        ),
        (
            "the stock stack with TLS, gzip and a JSON file",
            stock.to_owned(),
        ),
    ] {
        let project = tempfile::tempdir()?;
        let manifest = format!(
            "[package]\nname = \"new\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n[dependencies]\n{dependencies}\n"
        );
        fs::write(project.path().join("Cargo.toml"), manifest)?;
        fs::write(project.path().join("lib.rs"), "")?;
        let cargo = |arguments: &[&str]| {
            let output = Command::new("cargo")
                .args(arguments)
                .env_remove("CARGO_TARGET_DIR")
                .current_dir(&project)
                .output()?;
            ensure!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            Ok(String::from_utf8(output.stdout)?)
        };
        let tree = cargo(&[
            "tree",
            "--prefix",
            "none",
            "--no-dedupe",
            "--edges",
            "normal,build",
        ])?;
        let start = Instant::now();
        cargo(&["build"])?;
        println!(
            "| {label} | {} | {:.0} |",
            tree.lines().collect::<BTreeSet<_>>().len() - 1,
            start.elapsed().as_secs_f64()
        );
    }
    Ok(())
}
