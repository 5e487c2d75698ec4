//! Three MCP servers: `files` and `shell` on stdio, `reports` on Streamable HTTP.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rmcp::handler::server::wrapper::Parameters;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService, stdio};
use rmcp::{ErrorData, ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router};
use serde::Deserialize;
use turnscope::retry::Refusal;

use crate::REPOSITORY;
use crate::plant::Plant;

const ALLOWED_COMMANDS: [&str; 3] = ["cargo --version", "cargo locate-project", "rustc --version"];
const MAX_MATCHES: usize = 50;
const SLOW_SEARCH: Duration = Duration::from_millis(1200);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum ServerName {
    Files,
    Shell,
    Reports,
}

impl ServerName {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Files => "files",
            Self::Shell => "shell",
            Self::Reports => "reports",
        }
    }
}

/// Serves until standard input ends.
pub(crate) async fn serve(server: ServerName, plant: Option<Plant>) -> anyhow::Result<()> {
    let name = server.as_str();
    match server {
        ServerName::Files => drop(
            turnscope::mcp::server(
                name,
                Files {
                    is_slow: plant == Some(Plant::SlowTool),
                },
            )
            .serve(stdio())
            .await?
            .waiting()
            .await?,
        ),
        ServerName::Shell => drop(
            turnscope::mcp::server(name, Shell)
                .serve(stdio())
                .await?
                .waiting()
                .await?,
        ),
        ServerName::Reports => {
            let handler = move || Ok(turnscope::mcp::server(name, Reports));
            let service = StreamableHttpService::new(
                handler,
                LocalSessionManager::default().into(),
                StreamableHttpServerConfig::default(),
            );
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
            println!("http://{}/mcp", listener.local_addr()?);
            tokio::spawn(
                axum::serve(listener, axum::Router::new().nest_service("/mcp", service))
                    .into_future(),
            );
            tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
        }
    }
    Ok(())
}

#[derive(Deserialize, schemars::JsonSchema)]
struct ReadArguments {
    /// A file, relative to the repository
    path: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct GrepArguments {
    /// A regular expression
    pattern: String,
    /// A file or folder, relative to the repository
    path: String,
}

#[derive(Clone)]
struct Files {
    is_slow: bool,
}

#[tool_router]
impl Files {
    #[tool(name = "Read", description = "Reads a text file.")]
    fn read(
        &self,
        Parameters(ReadArguments { path }): Parameters<ReadArguments>,
    ) -> Result<String, String> {
        in_repository(&path)
            .and_then(fs::read_to_string)
            .map_err(|error| format!("{path}: {error}"))
    }

    #[tool(
        name = "Grep",
        description = "Lists the lines of Rust files that match, as path:line: text."
    )]
    async fn grep(
        &self,
        Parameters(GrepArguments { pattern, path }): Parameters<GrepArguments>,
    ) -> Result<String, String> {
        if self.is_slow {
            tokio::time::sleep(SLOW_SEARCH).await;
        }
        let pattern = regex::Regex::new(&pattern).map_err(|error| error.to_string())?;
        let mut found = Vec::new();
        search(Path::new(&path), &pattern, &mut found)
            .map_err(|error| format!("{path}: {error}"))?;
        found.truncate(MAX_MATCHES);
        Ok(found.join("\n"))
    }
}

#[tool_handler]
impl ServerHandler for Files {}

/// A real model chooses the paths, so they are held to the repository.
fn in_repository(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    let root = Path::new(REPOSITORY).canonicalize()?;
    let path = root.join(path).canonicalize()?;
    if path.starts_with(root) {
        Ok(path)
    } else {
        Err(io::Error::other("outside the repository"))
    }
}

fn search(path: &Path, pattern: &regex::Regex, found: &mut Vec<String>) -> io::Result<()> {
    let real = in_repository(path)?;
    if real.is_dir() {
        for entry in fs::read_dir(real)? {
            let entry = entry?;
            if !entry.file_type()?.is_symlink()
                && entry.file_name() != "target"
                && entry.file_name() != ".git"
            {
                search(&path.join(entry.file_name()), pattern, found)?;
            }
        }
    } else if real.extension().is_some_and(|extension| extension == "rs") {
        let text = fs::read_to_string(real)?;
        let matches = text
            .lines()
            .zip(1..)
            .filter(|(line, _)| pattern.is_match(line));
        found.extend(
            matches.map(|(line, number)| format!("{}:{number}: {}", path.display(), line.trim())),
        );
    }
    Ok(())
}

#[derive(Deserialize, schemars::JsonSchema)]
struct BashArguments {
    /// One of: cargo --version, cargo locate-project, rustc --version
    command: String,
}

#[derive(Clone)]
struct Shell;

#[tool_router]
impl Shell {
    #[tool(name = "Bash", description = "Runs a command from the allow-list.")]
    async fn bash(
        &self,
        Parameters(BashArguments { command }): Parameters<BashArguments>,
    ) -> Result<Result<String, String>, ErrorData> {
        let allowed = command
            .split_once(' ')
            .filter(|_| ALLOWED_COMMANDS.contains(&command.as_str()));
        let (program, argument) =
            allowed.ok_or_else(|| Refusal::new(format!("`{command}` is not on the allow-list")))?;
        Ok(
            match tokio::process::Command::new(program)
                .arg(argument)
                .current_dir(REPOSITORY)
                .output()
                .await
            {
                Ok(output) if output.status.success() => {
                    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
                }
                Ok(output) => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
                Err(error) => Err(error.to_string()),
            },
        )
    }
}

#[tool_handler]
impl ServerHandler for Shell {}

#[derive(Deserialize, schemars::JsonSchema)]
struct ReportArguments {
    title: String,
    /// Each as path:line: remark
    findings: Vec<String>,
}

#[derive(Clone)]
struct Reports;

#[tool_router]
impl Reports {
    #[tool(description = "Files the review's report. Call it once, at the end.")]
    fn create_report(
        &self,
        Parameters(report): Parameters<ReportArguments>,
    ) -> Result<String, String> {
        write_report(&report)
            .map(|path| format!("Its report is {}", path.display()))
            .map_err(|error| error.to_string())
    }
}

#[tool_handler]
impl ServerHandler for Reports {}

fn write_report(report: &ReportArguments) -> io::Result<PathBuf> {
    let (mut file, path) = tempfile::Builder::new()
        .prefix("review-")
        .suffix(".md")
        .tempfile()?
        .keep()?;
    writeln!(file, "# {}\n", report.title)?;
    report
        .findings
        .iter()
        .try_for_each(|finding| writeln!(file, "- {finding}"))?;
    Ok(path)
}
