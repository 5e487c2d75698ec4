//! How the lines of a report are grouped.

use clap::ValueEnum;

use crate::read::Brief;

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum By {
    Server,
    Tenant,
    Run,
    #[value(alias = "tools-sha")]
    ToolsSha,
    #[value(alias = "prompt-sha")]
    PromptSha,
}

impl By {
    /// The key of the rows, which also names the column.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Tenant => "tenant",
            Self::Run => "run_id",
            Self::ToolsSha => "tools_sha",
            Self::PromptSha => "prompt_sha",
        }
    }

    pub(super) fn group<'a>(self, row: &Brief<'a>) -> Option<&'a str> {
        match self {
            Self::Server => row.server,
            Self::Tenant => row.tenant,
            Self::Run => row.run_id,
            Self::ToolsSha => row.tools_sha,
            Self::PromptSha => row.prompt_sha,
        }
    }
}

#[derive(Clone)]
pub(super) struct Bucket {
    pub(super) name: String,
    pub(super) tools: Vec<String>,
}

pub(super) fn parse_bucket(text: &str) -> Result<Bucket, &'static str> {
    let (name, tools) = text
        .split_once('=')
        .ok_or("write it like inspect=Read,Grep")?;
    Ok(Bucket {
        name: name.trim().into(),
        tools: tools.split(',').map(|tool| tool.trim().into()).collect(),
    })
}
