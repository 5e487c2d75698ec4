//! Regressions to plant in the agent, for `turnscope check` to find.

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Plant {
    /// The model reads one file over and over
    Loop,
    /// The model searches again and again, each time for a slightly different pattern
    DriftingLoop,
    /// The files server is slow to search
    SlowTool,
    /// The model reads Cargo.lock
    HugeResult,
    /// The system prompt gains the README and a page of the manual
    BiggerPrompt,
    /// The system prompt starts with the time, which changes in every turn
    LostCache,
    /// The report names files that don't exist
    WrongAnswer,
    /// The model answers 429 at the first try of every turn
    RateLimit,
    /// Grep has another description
    ToolDescription,
}
