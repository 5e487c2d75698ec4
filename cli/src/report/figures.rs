//! The report's figures, which every format shows.

use serde::Serialize;

use super::models::ModelEntry;
use super::tools::ToolEntry;
use crate::money::Cost;

#[derive(Serialize)]
pub(super) struct Report<'a> {
    pub(super) calls: u64,
    pub(super) errors: u64,
    pub(super) damaged_lines: u64,
    pub(super) group_by: Option<&'static str>,
    pub(super) tools: Vec<ToolEntry<'a>>,
    pub(super) models: Vec<ModelEntry>,
    #[serde(flatten)]
    pub(super) cost: Cost,
    pub(super) currency: Option<&'a str>,
    /// Where the prices are from.
    pub(super) prices: String,
}
