//! Grouping what a plan or an error repeats, so that a reader meets it once.

use std::collections::HashMap;
use std::hash::Hash;

use crate::address::Address;
use crate::plan::{Action, ResourceChange};
use crate::text::list;

/// Fewer changes than this read better one by one.
const SMALLEST_GROUP: usize = 3;
const NAMED_IN_AN_ERROR: usize = 10;
/// A diff has this much indentation before each top-level attribute, after its sign.
const TOP_LEVEL: &str = "   ";

/// Puts the items that have the same key together, in the order of each group's first item.
pub fn group_by<T, K: Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut places = HashMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(item);
    }
    groups
}

/// What a change does, apart from which object it does that to.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Effect<'a> {
    pub action: Action,
    /// The heading's sign, such as `-/+`.
    pub sign: &'a str,
    /// The rest of the heading, such as "will be created".
    pub phrase: &'a str,
    pub lines: Vec<&'a str>,
}

impl Effect<'_> {
    /// The effect as a diff, with `subject` in the place of an address.
    pub fn diff(&self, subject: &str) -> String {
        let heading = format!("{} {subject} {}", self.sign, self.phrase);
        [heading.trim_end()]
            .into_iter()
            .chain(self.lines.iter().copied())
            .collect::<Vec<_>>()
            .join("\n")
    }
}

impl ResourceChange {
    pub fn effect(&self) -> Effect<'_> {
        let mut lines = self.diff.lines();
        let heading = lines.next().unwrap_or_default();
        let (sign, phrase) = heading.split_once(&self.address).unwrap_or_default();
        let lines = lines.filter(|line| !only_identifies(line)).collect();
        Effect { action: self.action, sign: sign.trim(), phrase: phrase.trim(), lines }
    }

    /// The top-level attributes that an update changes.
    pub fn changed_attributes(&self) -> impl Iterator<Item = &str> {
        self.diff.lines().skip(1).filter_map(|line| {
            let attribute = line.strip_prefix(['+', '-', '!'])?.strip_prefix(TOP_LEVEL)?;
            attribute.split(' ').next().filter(|name| name.starts_with(char::is_alphanumeric))
        })
    }
}

/// Whether a line of a diff changes nothing, and only says which object this is or what is left out.
fn only_identifies(line: &str) -> bool {
    let Some(context) = line.strip_prefix(' ') else { return false };
    let is_top_level = context.strip_prefix(TOP_LEVEL).is_some_and(|rest| !rest.starts_with(' '));
    let mut words = context.split_whitespace();
    match (words.next(), words.next(), words.next()) {
        (Some("id" | "name"), Some("="), _) => is_top_level,
        (Some("Name"), Some("="), _) | (Some("#"), _, Some("unchanged")) => true,
        _ => false,
    }
}

/// Puts the changes that have the same effect together. Each other change is a group of one.
pub fn group_changes<'a>(
    changes: impl IntoIterator<Item = &'a ResourceChange>,
) -> Vec<Vec<&'a ResourceChange>> {
    let mut groups = Vec::new();
    for group in group_by(changes.into_iter().enumerate(), |(_, change)| change.effect()) {
        let size = if group.len() < SMALLEST_GROUP { 1 } else { group.len() };
        groups.extend(group.chunks(size).map(<[_]>::to_vec));
    }
    groups.sort_by_key(|group| group[0].0);
    groups.into_iter().map(|group| group.into_iter().map(|(_, change)| change).collect()).collect()
}

/// A line for each block among `changes`, with the keys of up to `max_keys` of its instances.
pub fn by_block(changes: &[&ResourceChange], max_keys: usize) -> Vec<String> {
    let addresses = changes.iter().map(|change| Address::of(&change.address));
    let line = |instances: Vec<Address>| match instances.as_slice() {
        [only] => only.whole.to_owned(),
        all => all[0].block.to_owned() + &list(all.iter().map(|it| it.key.to_owned()), max_keys),
    };
    group_by(addresses, |address| address.block).into_iter().map(line).collect()
}

/// An engine's errors, with each error once where it is repeated for several resources.
pub fn group_errors(output: &str) -> String {
    let starts = output.match_indices("\nError: ").map(|(at, _)| at + 1);
    let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([output.len()]));
    let errors = bounds.windows(2).map(|pair| output[pair[0]..pair[1]].trim_end());
    let groups = group_by(errors, |error| without_subject(error));
    if groups.iter().all(|group| group.len() == 1) {
        return output.to_owned();
    }
    let once = |group: Vec<&str>| {
        let others = Vec::from_iter(group[1..].iter().filter_map(|error| subject_of(error)));
        let first = group[0];
        match group.len() {
            1 => first.to_owned(),
            times if others.is_empty() => format!("{first}\n\nThis error occurs {times} times."),
            times => {
                let others = list(others.into_iter().map(str::to_owned), NAMED_IN_AN_ERROR);
                format!("{first}\n\nThis error occurs {times} times: also for {others}.")
            }
        }
    };
    Vec::from_iter(groups.into_iter().map(once)).join("\n\n")
}

fn subject_in(line: &str) -> Option<&str> {
    line.trim().strip_prefix("with ")?.strip_suffix(',')
}

/// The address of the resource that an error is about.
fn subject_of(error: &str) -> Option<&str> {
    error.lines().find_map(subject_in)
}

/// The words of an error, without its resource and without the id that AWS gives each request.
fn without_subject(error: &str) -> Vec<&str> {
    let lines = error.lines().filter(|line| subject_in(line).is_none());
    let mut previous = "";
    let words = lines.flat_map(str::split_whitespace);
    words.filter(|word| std::mem::replace(&mut previous, word) != "RequestID:").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tagged(address: &str, id: &str, owner: &str) -> ResourceChange {
        let diff = format!(
            "! {address} will be updated in place\n    id   = \"{id}\"\n!   tags = {{\n      \
             Name  = \"{id}\"\n+     Owner = \"{owner}\"\n    }}\n    # 4 unchanged attributes"
        );
        ResourceChange { address: address.into(), action: Action::Update, reason: None, diff }
    }

    #[test]
    fn changes_that_differ_only_in_their_object_are_one_group() {
        let changes = [
            tagged("a.web[0]", "i-0", "ops"),
            tagged("a.web[1]", "i-1", "dev"),
            tagged("a.web[2]", "i-2", "ops"),
            tagged("b.db", "i-3", "ops"),
            tagged("b.cache", "i-4", "dev"),
        ];
        let groups = group_changes(&changes);
        let named = Vec::from_iter(groups.iter().map(|group| by_block(group, 5).join("; ")));
        assert_eq!(named, ["a.web[0] and [2]; b.db", "a.web[1]", "b.cache"]);
        assert_eq!(
            groups[0][0].effect().diff("3 resources"),
            "! 3 resources will be updated in place\n!   tags = {\n+     Owner = \"ops\"\n    }"
        );
        assert_eq!(Vec::from_iter(changes[0].changed_attributes()), ["tags"]);
    }

    #[test]
    fn an_error_that_is_repeated_for_several_resources_shows_once() {
        let error = |n: u8, why: &str| {
            format!("Error: {why}, RequestID: {n}\n\n  with a.b[{n}],\n  on main.tf line 1:\n")
        };
        let all = [error(0, "denied"), error(1, "full"), error(2, "denied"), error(3, "denied")];
        let grouped = group_errors(&all.join("\n"));
        assert_eq!(grouped.matches("Error: ").count(), 2, "{grouped}");
        assert!(
            grouped.contains("3 times: also for a.b[2] and a.b[3].\n\nError: full"),
            "{grouped}"
        );
        assert_eq!(group_errors(&all[..2].join("\n")), all[..2].join("\n"));
    }
}
