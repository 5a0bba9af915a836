//! Ports that a firewall newly opens to the internet. Only inbound rules count: nearly every
//! network lets all traffic out.

mod ports;
mod rules;
mod sources;

use std::collections::HashMap;

use sluice_model::review::FindingKind;

use self::ports::{PortSet, Ports};
use self::rules::{Rule, Scope};
use self::sources::Family;
pub use self::sources::is_public;
use super::{Subject, Widening, phrases};
use crate::Masker;
use crate::review::list;

/// Ports that a rule opens, and that no earlier rule of its resource denies.
struct Opening<'r, 'a> {
    rule: &'r Rule<'a>,
    family: Family,
    /// None if they are unknown until the apply.
    ports: Option<Ports>,
}

/// What was open on one target.
#[derive(Default)]
struct Open<'a> {
    ports: HashMap<(Family, Scope<'a>), PortSet>,
    is_sensitive: bool,
}

pub fn find<'a>(subjects: &[Subject<'a>], masker: &Masker) -> Vec<Widening<'a>> {
    let mut before = HashMap::<_, Open>::new();
    for subject in subjects {
        let rules = rules::of(subject.kind, subject.before);
        let open = before.entry(&subject.target).or_default();
        open.is_sensitive |= rules.iter().any(|rule| rule.is_sensitive);
        openings(&rules).iter().for_each(|opening| open.add(opening));
    }
    let widening = |subject: &Subject<'a>| {
        // This type adopts an ACL that AWS has made, and that allows everything.
        if subject.kind == "aws_default_network_acl" && subject.before.is_none() {
            return None;
        }
        let open = &before[&subject.target];
        let rules = rules::of(subject.kind, subject.after);
        let mut words = Vec::new();
        let mut sources = Vec::new();
        let mut named = None;
        for opening in openings(&rules) {
            let new = open.news_in(&opening);
            // A rule's openings are next to each other.
            let from = (std::ptr::from_ref(opening.rule), opening.family);
            if !new.is_empty() && named.replace(from) != Some(from) {
                sources.extend(opening.rule.sources(opening.family).map(|source| &*source.text));
            }
            words.extend(new);
        }
        sources.sort_unstable();
        sources.dedup();
        let predicate = if words.is_empty() {
            return None;
        } else if open.is_sensitive || rules.iter().any(|rule| rule.is_sensitive) {
            // The new ports would also tell which were open or denied.
            "opens ports to the internet, and its rules hold a sensitive value".to_owned()
        } else if rules.iter().all(|rule| rule.is_allow_list) {
            format!("admits connections from {}", list(sources, masker))
        } else {
            let words = words.iter().map(|it| masker.mask_value(it).into_owned());
            format!("opens {} to {}", phrases(words), list(sources, masker))
        };
        Some(subject.widens(FindingKind::OpenNetwork, predicate))
    };
    subjects.iter().filter_map(widening).collect()
}

/// `rules` are in the order in which the firewall tries them.
fn openings<'r, 'a>(rules: &'r [Rule<'a>]) -> Vec<Opening<'r, 'a>> {
    let mut openings = Vec::new();
    for family in [Family::V4, Family::V6] {
        // Ports on which an earlier rule has settled all traffic.
        let mut settled = PortSet::default();
        for rule in rules.iter().filter(|rule| rule.sources(family).next().is_some()) {
            let settles =
                rule.scopes == [Scope::All] && rule.sources(family).any(|it| it.is_everyone);
            let opening = |ports| Opening { rule, family, ports };
            let Some(all) = &rule.ports else {
                openings.extend(rule.allows.then(|| opening(None)));
                continue;
            };
            for &ports in all {
                if rule.allows {
                    openings.extend(settled.gaps(ports).map(|gap| opening(Some(gap))));
                }
                if settles {
                    settled.add(ports);
                }
            }
        }
    }
    openings
}

impl<'a> Open<'a> {
    fn add(&mut self, opening: &Opening<'_, 'a>) {
        // An unknown scope may turn out to be any of the known ones.
        for &scope in opening.rule.scopes.iter().chain([&Scope::Unknown]) {
            let set = self.ports.entry((opening.family, scope)).or_default();
            set.add(opening.ports.unwrap_or(Ports::ALL));
        }
    }

    /// The parts of `opening` that were closed, in words.
    fn news_in(&self, opening: &Opening<'_, 'a>) -> Vec<String> {
        let empty = PortSet::default();
        let open = |scope| self.ports.get(&(opening.family, scope));
        let Some(ports) = opening.ports else {
            let is_new = open(Scope::Unknown).is_none();
            return Vec::from_iter(is_new.then(|| "ports that are not known yet".to_owned()));
        };
        let gaps = opening.rule.scopes.iter().flat_map(|&scope| {
            let own = open(scope).unwrap_or(&empty);
            open(Scope::All).unwrap_or(&empty).gaps(ports).flat_map(|gap| own.gaps(gap))
        });
        let gaps = Vec::from_iter(gaps);
        if gaps.iter().any(|gap| gap.spans_protocols()) {
            return vec![ports.to_string()];
        }
        gaps.iter().map(Ports::to_string).collect()
    }
}
