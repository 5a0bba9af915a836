//! What changed from one version of a state to another.

mod attributes;
mod flat;
mod names;
mod searchable;

use std::collections::{BTreeSet, HashMap};

use sluice_formats::state::{StateFile, StoredObject};
use sluice_model::plan::{Action, Changes, PlanSummary, ResourceChange};

use self::attributes::Compared;
pub use self::searchable::searchable_resources;
use crate::change::{PlannedAction, PlannedChange};
use crate::diff::{self, DiffBody};
use crate::paths::NO_PATHS;
use crate::snapshot::object_id;
use crate::summary::shown;
use crate::value::{Object, Value};
use crate::{Masker, Secrets, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    /// Values are shown, except that what either state marks as sensitive, and what is named like a
    /// secret, is hidden wherever it appears. A secret that has neither a mark nor such a name is
    /// shown.
    Masked,
    /// Only addresses are shown, with the names of the top-level attributes and outputs that
    /// changed.
    Hidden,
}

/// Compares managed objects and root outputs, in either format or across the two. A replacement is
/// an object whose id changed.
///
/// If any attribute cannot be read, its secrets are unknown, and all values are hidden.
pub fn state_diff(before: Option<&Snapshot>, after: &Snapshot, mut values: Values) -> PlanSummary {
    let files = [before.map(Snapshot::file).unwrap_or_default(), after.file()];
    let mut secrets = Secrets::default();
    files.iter().for_each(|file| secrets.add_stored_outputs(file));

    let mut objects = Vec::new();
    for [old, new] in pairs(&files) {
        let Some(instance) = new.as_ref().or(old.as_ref()) else { continue };
        let compared = attributes::compare([old.as_ref(), new.as_ref()], &mut secrets);
        if !compared.is_readable {
            values = Values::Hidden;
        }
        if instance.mode != "data"
            && let Some(action) = action(old.as_ref(), new.as_ref(), &compared)
        {
            let address = instance.address.clone();
            let is_deposed = instance.is_deposed;
            objects.push(ObjectChange { address, is_deposed, action, compared });
        }
    }
    objects.sort_by_key(|object| object.action);
    let outputs = changed_outputs(before, after, &mut secrets);

    let masker = secrets.masker();
    PlanSummary {
        changes: count(&objects, outputs.len()),
        resources: objects.iter().map(|object| object.describe(values, &masker)).collect(),
        outputs: diff::without_log_hints(&match values {
            Values::Masked => diff::outputs(&outputs, &masker, diff::DiffLimits::COMMENT),
            Values::Hidden => diff::output_names(&outputs, &masker),
        }),
        ..PlanSummary::default()
    }
}

/// Each instance with its counterpart, if it has one. `x.y` and `x.y[0]` are the same object, and
/// a deposed one is known by its id, since format 3 gives it no key.
fn pairs<'a>(files: &'a [StateFile; 2]) -> Vec<[Option<StoredObject<'a>>; 2]> {
    let place = |instance: &StoredObject| {
        let address = instance.address.strip_suffix("[0]").unwrap_or(&instance.address);
        (address.to_owned(), instance.is_deposed.then(|| id(instance)))
    };
    let olds: Vec<_> = files[0].objects().collect();
    let mut unmatched = HashMap::<_, Vec<usize>>::new();
    for (at, old) in olds.iter().enumerate().rev() {
        unmatched.entry(place(old)).or_default().push(at);
    }
    let mut pairs: Vec<_> = olds.into_iter().map(|old| [Some(old), None]).collect();
    for new in files[1].objects() {
        match unmatched.get_mut(&place(&new)).and_then(Vec::pop) {
            Some(at) => pairs[at][1] = Some(new),
            None => pairs.push([None, Some(new)]),
        }
    }
    pairs
}

fn id(instance: &StoredObject) -> Option<String> {
    object_id(instance).ok().flatten().filter(|id| !id.is_empty())
}

fn action(
    old: Option<&StoredObject>,
    new: Option<&StoredObject>,
    compared: &Compared,
) -> Option<Action> {
    Some(match (old, new) {
        (None, _) => Action::Create,
        (_, None) => Action::Delete,
        _ if compared.before == compared.after => return None,
        (Some(old), Some(new)) if id(old).zip(id(new)).is_some_and(|(a, b)| a != b) => {
            Action::Replace
        }
        _ => Action::Update,
    })
}

fn changed_outputs(
    before: Option<&Snapshot>,
    after: &Snapshot,
    secrets: &mut Secrets,
) -> Vec<PlannedChange> {
    let across_formats = before.is_some_and(|before| before.format() != after.format());
    let [mut old, mut new] = [before, Some(after)].map(|state| {
        let mut outputs = state.map(Snapshot::outputs).unwrap_or_default();
        names::hide_secrets("", &mut outputs);
        outputs.values().for_each(|output| secrets.add_marked(output));
        outputs
    });
    let names: BTreeSet<_> = old.keys().chain(new.keys()).cloned().collect();
    let changes = names.into_iter().filter_map(|name| {
        let before = old.remove(&name);
        let after = new.remove(&name);
        let verb = match (&before, &after) {
            (None, _) => PlannedAction::Create,
            (_, None) => PlannedAction::Delete,
            (Some(a), Some(b)) if a == b || across_formats && flat::is_alike(a, b) => return None,
            _ => PlannedAction::Update,
        };
        Some(PlannedChange::between(
            name,
            verb,
            before.unwrap_or_default(),
            after.unwrap_or_default(),
        ))
    });
    changes.collect()
}

fn count(objects: &[ObjectChange], outputs: usize) -> Changes {
    let number = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    let with = |actions: &[Action]| {
        number(objects.iter().filter(|object| actions.contains(&object.action)).count())
    };
    Changes {
        add: with(&[Action::Create, Action::Replace]),
        change: with(&[Action::Update]),
        destroy: with(&[Action::Delete, Action::Replace]),
        outputs: number(outputs),
        ..Changes::default()
    }
}

struct ObjectChange {
    address: String,
    is_deposed: bool,
    action: Action,
    compared: Compared,
}

impl ObjectChange {
    fn describe(&self, values: Values, masker: &Masker) -> ResourceChange {
        let (action, Compared { before, after, .. }) = (self.action, &self.compared);
        // A state does not tell an import from a creation, or forgetting from destroying.
        let (sign, phrase, mut body) = match action {
            Action::Create => ("+", "was added", DiffBody::Whole('+', after)),
            Action::Delete => ("-", "was removed", DiffBody::Whole('-', before)),
            Action::Replace => {
                ("-/+", "was replaced", DiffBody::Replaced { before, after, forced: &NO_PATHS })
            }
            _ => ("!", "was updated", DiffBody::Updated { before, after }),
        };
        let names;
        if values == Values::Hidden {
            names = changed_names(before, after, action);
            body = DiffBody::Names(&names);
        }
        let deposed = if self.is_deposed { " (deposed object)" } else { "" };
        let address = shown(&format!("{}{deposed}", self.address), masker);
        let heading = format!("{sign} {address} {phrase}");
        let diff =
            diff::resource(&heading, std::iter::empty(), &body, masker, diff::DiffLimits::COMMENT);
        let reason = (action == Action::Replace).then(|| "`id` changed".to_owned());
        ResourceChange { address, action, reason, diff: diff::without_log_hints(&diff) }
    }
}

fn changed_names<'a>(before: &'a Value, after: &'a Value, action: Action) -> Vec<(char, &'a str)> {
    let fields = |value: &'a Value| match value {
        Value::Object(fields) => Some(fields),
        _ => None,
    };
    let names: BTreeSet<_> =
        [before, after].into_iter().filter_map(fields).flat_map(Object::keys).collect();
    let changed = names.into_iter().filter_map(|name| {
        let old = before.get(name);
        let new = after.get(name);
        let is_unset = [old, new].into_iter().flatten().all(Value::is_blank);
        let sign = match (old, new) {
            _ if old == new || is_unset && action != Action::Update => return None,
            (None, _) => '+',
            (_, None) => '-',
            _ => '!',
        };
        Some((sign, name.as_str()))
    });
    changed.collect()
}
