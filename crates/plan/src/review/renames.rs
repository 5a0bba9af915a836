//! Objects that are destroyed at one address and created at another.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use sluice_model::address::Address;
use sluice_model::review::{Finding, FindingKind};

use super::{code, finding, fits, is_unset, list};
use crate::change::{Change, Verb};
use crate::data_types::holds_data;
use crate::summary::shown;
use crate::value::Value;
use crate::{Masker, Plan};

/// What the real world knows an object by.
const NAMES: [&str; 5] =
    ["identifier", "cluster_identifier", "replication_group_id", "bucket", "name"];
/// For each deletion and creation. A plan that needs more is given no pairs by value.
const COMPARISONS: usize = 100;

#[derive(Clone, Copy)]
struct Object<'a> {
    at: Address<'a>,
    value: &'a Value,
}

/// Creations that are all alike, and the deletions that fit them.
struct Group<'a> {
    old: Vec<Object<'a>>,
    new: Vec<Object<'a>>,
}

type Pair<'a> = (&'a str, &'a str);

pub fn find(plan: &Plan, masker: &Masker) -> Vec<Finding> {
    let vanished = plan.drift.iter().filter(|it| it.verb == Verb::Delete).map(|it| &it.address);
    let vanished: HashSet<_> = vanished.collect();
    // An address with a secret in it could not be pasted.
    let is_plain = |it: &&Change| {
        it.deposed.is_none()
            && it.moved_from.is_none()
            && !vanished.contains(&it.address)
            && shown(&it.address, masker) == it.address
    };
    let objects = |verb, side: fn(&Change) -> &Value| -> Vec<_> {
        let changes = plan.resources.iter().filter(|it| it.verb == verb).filter(is_plain);
        changes.map(|it| Object { at: Address::of(&it.address), value: side(it) }).collect()
    };
    let mut old = objects(Verb::Delete, |it| &it.before);
    let mut new = if old.is_empty() { Vec::new() } else { objects(Verb::Create, |it| &it.after) };

    let groups = groups(&old, &new).unwrap_or_default();
    let mut claims = HashMap::<_, usize>::new();
    for object in groups.iter().flat_map(|group| group.old.iter().chain(&group.new)) {
        *claims.entry(object.at.whole).or_default() += 1;
    }
    let (mut pairs, mut unclear) = (Vec::new(), Vec::new());
    for group in &groups {
        let is_uncontested = group.old.iter().all(|it| claims[it.at.whole] == 1);
        match group.pairs().filter(|_| is_uncontested) {
            Some(found) => pairs.extend(found),
            None => unclear.push(group.describe(masker)),
        }
    }
    for side in [&mut old, &mut new] {
        side.retain(|it| !claims.contains_key(it.at.whole));
    }
    pairs.extend(namesakes(&old, &new));
    pairs.sort_unstable();

    let fix = "Their values do not tell which is which, so Sluice offers no move. If they are \
        renamed, write a `moved` block for each.";
    let findings = [offer(plan, &pairs, masker), finding(FindingKind::UnclearRename, unclear, fix)];
    findings.into_iter().flatten().collect()
}

fn offer(plan: &Plan, pairs: &[Pair], masker: &Masker) -> Option<Finding> {
    let reason = |(from, to): &Pair| {
        format!(
            "{} is destroyed, and its like is created as {}.",
            code(from, masker),
            code(to, masker)
        )
    };
    let (fix, line): (_, fn(&Pair) -> String) = if plan.knows_moved_blocks {
        ("To keep them, paste this into the root module, and push.", |(from, to)| {
            format!("moved {{\n  from = {from}\n  to   = {to}\n}}\n")
        })
    } else {
        (
            "This engine has no `moved` blocks. To keep them, comment and apply each of these.",
            |(from, to)| format!("sluice state mv {from} {to}"),
        )
    };
    let paste = Some(Vec::from_iter(pairs.iter().map(line)).join("\n"));
    finding(FindingKind::Rename, pairs.iter().map(reason).collect(), fix)
        .map(|finding| Finding { paste, ..finding })
}

/// Each creation is compared only with the deletions that share its rarest value.
fn groups<'a>(old: &[Object<'a>], new: &[Object<'a>]) -> Option<Vec<Group<'a>>> {
    let (mut alike, mut groups) = (HashMap::new(), Vec::<Group>::new());
    for object in new {
        let at = *alike.entry((object.at.kind, object.value)).or_insert(groups.len());
        groups.extend((at == groups.len()).then(|| Group { old: Vec::new(), new: Vec::new() }));
        groups[at].new.push(*object);
    }
    let mut by_trait = HashMap::<u64, Vec<&Object>>::new();
    for object in old.iter().filter(|_| !new.is_empty()) {
        object.traits().into_iter().for_each(|it| by_trait.entry(it).or_default().push(object));
    }
    let mut budget = COMPARISONS * (old.len() + new.len());
    for group in &mut groups {
        let model = group.new[0];
        let sharing = |it| by_trait.get(&it).map_or(&[][..], Vec::as_slice);
        let fewest = model.traits().into_iter().map(sharing).min_by_key(|it| it.len())?;
        budget = budget.checked_sub(fewest.len())?;
        let is_like = |it: &&Object| it.at.kind == model.at.kind && fits(it.value, model.value);
        group.old.extend(fewest.iter().copied().filter(is_like));
    }
    groups.retain(|group| !group.old.is_empty());
    Some(groups)
}

impl Object<'_> {
    /// A hash of its type, and one of each value that is known and set, with its place.
    fn traits(&self) -> Vec<u64> {
        fn add(value: &Value, place: &DefaultHasher, traits: &mut Vec<u64>) {
            fn then(place: &DefaultHasher, step: impl Hash) -> DefaultHasher {
                let mut place = place.clone();
                step.hash(&mut place);
                place
            }
            match value.unmarked() {
                Value::Object(fields) => {
                    fields.iter().for_each(|(key, it)| add(it, &then(place, key), traits));
                }
                Value::List(items) => {
                    items
                        .iter()
                        .zip(0_usize..)
                        .for_each(|(it, at)| add(it, &then(place, at), traits));
                }
                leaf if leaf.is_unknown() || is_unset(leaf) => {}
                leaf => traits.push(then(place, leaf).finish()),
            }
        }
        let mut root = DefaultHasher::new();
        self.at.kind.hash(&mut root);
        let mut traits = vec![root.finish()];
        add(self.value, &root, &mut traits);
        traits
    }

    fn real_name(&self) -> Option<&str> {
        NAMES.iter().find_map(|name| match self.value.get(name)? {
            Value::String(text) if !text.is_empty() => Some(text.as_str()),
            _ => None,
        })
    }
}

impl<'a> Group<'a> {
    /// Several alike are paired only if each has kept its name in its module, or its key in its block.
    fn pairs(&self) -> Option<Vec<Pair<'a>>> {
        if let ([old], [new]) = (&self.old[..], &self.new[..]) {
            return Some(vec![(old.at.whole, new.at.whole)]);
        }
        let is_one_block = |side: &[Object]| side.iter().all(|it| it.at.block == side[0].at.block);
        let by_key = || self.pairs_by(|it| it.key);
        self.pairs_by(|it| it.local)
            .or_else(|| by_key().filter(|_| is_one_block(&self.old) && is_one_block(&self.new)))
    }

    fn pairs_by(&self, part: fn(Address<'a>) -> &'a str) -> Option<Vec<Pair<'a>>> {
        let mut new: HashMap<_, _> = self.new.iter().map(|it| (part(it.at), it.at.whole)).collect();
        if new.len() != self.new.len() || new.len() != self.old.len() {
            return None;
        }
        self.old.iter().map(|old| Some((old.at.whole, new.remove(part(old.at))?))).collect()
    }

    fn describe(&self, masker: &Masker) -> String {
        let [old, new] =
            [&self.old, &self.new].map(|side| list(side.iter().map(|it| it.at.whole), masker));
        format!("This destroys {old}, and creates {new} with the same values.")
    }
}

/// A rename often comes with an edit, such as a tag that holds the new key. The object's own name
/// still tells, in a type that holds data or within one block.
fn namesakes<'a>(old: &[Object<'a>], new: &[Object<'a>]) -> Vec<Pair<'a>> {
    let mut by_name = HashMap::<_, [Vec<Address>; 2]>::new();
    for (side, objects) in [old, new].into_iter().enumerate() {
        for (object, name) in objects.iter().filter_map(|it| Some((it, it.real_name()?))) {
            let scope = if holds_data(object.at.kind) { object.at.kind } else { object.at.block };
            by_name.entry((scope, name)).or_default()[side].push(object.at);
        }
    }
    let only = |[old, new]: [Vec<Address<'a>>; 2]| match (&old[..], &new[..]) {
        ([old], [new]) => Some((old.whole, new.whole)),
        _ => None,
    };
    by_name.into_values().filter_map(only).collect()
}
