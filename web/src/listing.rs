//! Which of a plan's changes its page shows: filtered, grouped, and a page at a time.

use std::collections::BTreeMap;

use serde::Deserialize;
use sluice_model::address::Address;
use sluice_model::grouping::group_changes;
use sluice_model::plan::{Action, ResourceChange};

const GROUPS_PER_PAGE: usize = 100;
/// A plan with no more groups than this starts with all of them open.
const FEW_GROUPS: usize = 6;
/// In a longer plan, this many deletions start open.
const OPEN_DELETIONS: usize = 20;

#[derive(Default, Deserialize)]
pub struct PlanFilter {
    action: Option<Action>,
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Text that the address or the diff contains, in any case.
    text: Option<String>,
    /// One resource's whole address.
    resource: Option<String>,
    /// `all` or `none`.
    expand: Option<String>,
    /// Counts from 1.
    page: Option<usize>,
}

impl PlanFilter {
    pub fn is_set(&self) -> bool {
        self.action.is_some()
            || self.kind.is_some()
            || self.text.is_some()
            || self.resource.is_some()
    }

    fn select<'a>(&self, changes: &'a [ResourceChange]) -> Vec<&'a ResourceChange> {
        let text = self.text.as_deref().map(str::to_lowercase);
        let matches = |change: &&ResourceChange| {
            let holds = |text| {
                [&change.address, &change.diff].iter().any(|it| it.to_lowercase().contains(text))
            };
            self.action.is_none_or(|action| action == change.action)
                && self.kind.as_ref().is_none_or(|kind| kind == Address::of(&change.address).kind)
                && self.resource.as_ref().is_none_or(|address| *address == change.address)
                && text.as_deref().is_none_or(holds)
        };
        changes.iter().filter(matches).collect()
    }
}

/// One change, or several that have the same effect.
pub struct Group<'a> {
    pub changes: Vec<&'a ResourceChange>,
    pub diff: String,
    pub is_open: bool,
}

pub struct Listing<'a> {
    pub groups: Vec<Group<'a>>,
    /// How many changes pass the filter, on all pages.
    pub matching: usize,
    /// How many of all the changes have each action, and each type.
    pub actions: BTreeMap<Action, usize>,
    pub kinds: BTreeMap<&'a str, usize>,
    pub page: usize,
    pub pages: usize,
}

/// With `starts_closed`, nothing is open unless the filter asks for it.
pub fn list<'a>(
    changes: &'a [ResourceChange],
    filter: &PlanFilter,
    starts_closed: bool,
) -> Listing<'a> {
    let (mut actions, mut kinds) = (BTreeMap::new(), BTreeMap::new());
    for change in changes {
        *actions.entry(change.action).or_default() += 1;
        *kinds.entry(Address::of(&change.address).kind).or_default() += 1;
    }
    let selected = filter.select(changes);
    let matching = selected.len();
    let all = group_changes(selected);
    let (is_short, pages) = (all.len() <= FEW_GROUPS, all.len().div_ceil(GROUPS_PER_PAGE).max(1));
    let page = filter.page.unwrap_or(1).clamp(1, pages);
    let group = |(at, changes): (usize, Vec<&'a ResourceChange>)| {
        let first = changes[0];
        let is_open = match filter.expand.as_deref() {
            Some(expand) => expand == "all",
            None if starts_closed && !filter.is_set() => false,
            None => is_short || (first.action <= Action::Replace && at < OPEN_DELETIONS),
        };
        let diff = match changes.len() {
            _ if first.diff.is_empty() => {
                "# The plan is too large to show this here. The log has it.".to_owned()
            }
            1 => first.diff.clone(),
            n => first.effect().diff(&format!("each of {n} resources")),
        };
        Group { changes, diff, is_open }
    };
    let on_page = all.into_iter().skip((page - 1) * GROUPS_PER_PAGE).take(GROUPS_PER_PAGE);
    Listing {
        groups: on_page.enumerate().map(group).collect(),
        matching,
        actions,
        kinds,
        page,
        pages,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_plan_is_grouped_filtered_and_cut_into_pages() {
        let change = |address: String, action, value: usize| ResourceChange {
            diff: format!("! {address} will change\n+   size = \"Size {value}\""),
            address,
            action,
            reason: None,
        };
        let alike = (0..36).map(|n| change(format!("a_disk.it[{n}]"), Action::Update, 0));
        let distinct = (1..=150).map(|n| change(format!("a_host.it[{n}]"), Action::Create, n));
        let changes = Vec::from_iter(alike.chain(distinct));
        let shown = |filter: PlanFilter| {
            let listing = list(&changes, &filter, false);
            (
                listing.matching,
                listing.groups.len(),
                listing.groups.iter().filter(|it| it.is_open).count(),
            )
        };
        let all = PlanFilter::default;
        assert_eq!(shown(all()), (186, 100, 0));
        assert_eq!(
            shown(PlanFilter { page: Some(9), expand: Some("all".into()), ..all() }),
            (186, 51, 51)
        );
        assert_eq!(shown(PlanFilter { action: Some(Action::Update), ..all() }), (36, 1, 1));
        assert_eq!(
            shown(PlanFilter {
                kind: Some("a_host".into()),
                text: Some("size 15".into()),
                ..all()
            }),
            (2, 2, 2)
        );
        assert_eq!(shown(PlanFilter { resource: Some("a_disk.it[7]".into()), ..all() }), (1, 1, 1));
    }
}
