//! From model calls to usage.json.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use turnscope::events::{Line, Lineage};

use super::document::{Document, ModelUsage, RunUsage, SCHEMA, TenantUsage, UsageSums};
use crate::money::{ModelCall, Prices, UsageState};
use crate::output::count;
use crate::read::{Brief, What};
use crate::runs::{Counted, Gap, GapKind, Ledger, Name, Names};

pub(super) struct UsageTally<'a> {
    prices: &'a Prices,
    ledger: Ledger,
    names: Names,
    total: UsageSums,
    /// Each run's tenant and usage.
    runs: HashMap<Option<Name>, (Option<Name>, UsageSums)>,
    tenants: HashMap<Option<Name>, UsageSums>,
    /// By provider and requested model, with the other models that answered.
    models: HashMap<[Option<Name>; 2], (BTreeSet<Name>, UsageSums)>,
    /// A marker's start, its run and the parent that it names.
    links: Vec<(Option<u64>, Name, Name)>,
    missing_prices: BTreeSet<String>,
    /// How many calls had each kind of impossible usage.
    impossible: BTreeMap<&'static str, u64>,
}

impl<'a> UsageTally<'a> {
    pub(super) fn new(prices: &'a Prices) -> Self {
        Self {
            prices,
            ledger: Ledger::new(Counted::ModelCalls),
            names: Names::default(),
            total: UsageSums::default(),
            runs: HashMap::default(),
            tenants: HashMap::default(),
            models: HashMap::default(),
            links: Vec::new(),
            missing_prices: BTreeSet::new(),
            impossible: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, row: &Brief<'_>, line: Line<'_>, is_picked: bool) {
        if let Some(parent) = self.names.add(row.parent_run_id) {
            let run = self.names.add(row.run_id);
            self.links.extend(run.map(|run| (row.start(), run, parent)));
        }
        if is_picked && self.ledger.add(row, line) && row.what == What::ModelCall {
            self.add_call(row);
        }
    }

    fn add_call(&mut self, row: &Brief<'_>) {
        let call = ModelCall::of(row);
        let amount = self.prices.amount(&call);
        if let Err(missing) = amount {
            self.missing_prices
                .insert(self.prices.explain(missing, &call));
        }
        if let UsageState::Impossible(why) = call.usage {
            *self.impossible.entry(why).or_default() += 1;
        }
        let usage = UsageSums::of(&call, amount.ok());
        let answered_by = call.model.filter(|_| call.model != row.model);
        let [run, tenant, provider, model, answered_by] =
            [row.run_id, row.tenant, row.provider, row.model, answered_by]
                .map(|text| self.names.add(text));
        let (_, of_run) = self
            .runs
            .entry(run)
            .or_insert((tenant, UsageSums::default()));
        let (answering, of_model) = self.models.entry([provider, model]).or_default();
        answering.extend(answered_by);
        for sum in [
            of_run,
            of_model,
            self.tenants.entry(tenant).or_default(),
            &mut self.total,
        ] {
            sum.add(&usage);
        }
    }

    /// `gaps` are those that the caller knows of.
    pub(super) fn finish(self, mut gaps: Vec<String>) -> Document {
        let mut found = self.ledger.close().gaps;
        // No model call passes through a tool's server.
        found.retain(|gap| gap.kind != GapKind::Server);
        gaps.extend(Gap::describe(&found));
        for (why, calls) in self.impossible {
            gaps.push(format!(
                "{} gave impossible usage: {why}",
                count(calls, "model call")
            ));
        }

        let text = |name| self.names.text(name).map(str::to_owned);
        let lineage = Lineage::new(self.links);
        let runs = self
            .runs
            .into_iter()
            .map(|(run, (tenant, usage))| RunUsage {
                run_id: text(run),
                root_run_id: text(run.map(|run| lineage.root(run))),
                tenant: text(tenant),
                usage,
            });
        let tenants = self.tenants.into_iter().map(|(tenant, usage)| TenantUsage {
            tenant: text(tenant),
            usage,
        });
        let models = self
            .models
            .into_iter()
            .map(|([provider, model], (answering, usage))| ModelUsage {
                provider: text(provider),
                model: text(model),
                response_models: answering
                    .into_iter()
                    .filter_map(|name| text(Some(name)))
                    .collect(),
                usage,
            });
        let mut document = Document {
            schema: SCHEMA.into(),
            currency: self.prices.currency().map(Into::into),
            prices: Some(self.prices.source()),
            gaps,
            missing_prices: self.missing_prices.into_iter().collect(),
            total: self.total,
            models: models.collect(),
            tenants: tenants.collect(),
            runs: runs.collect(),
        };
        document
            .models
            .sort_by(|a, b| (&a.provider, &a.model).cmp(&(&b.provider, &b.model)));
        document.tenants.sort_by(|a, b| a.tenant.cmp(&b.tenant));
        document.runs.sort_by(|a, b| a.run_id.cmp(&b.run_id));
        document
    }
}
