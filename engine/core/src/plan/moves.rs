//! `moved` blocks, and the moves that adding or removing `count` implies.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use sluice_engine_module::address::{Address, Instance, Key, Mode};
use sluice_engine_module::tree::ModuleTree;
use sluice_engine_module::{Moved, Repetition};
use sluice_engine_state::{ObjectAddress, State};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::Text;

use crate::graph::targets::Targets;
use crate::walk::GraphWalk;
use crate::{EngineResult, OperationControl, fail_if_any};

pub struct Moves<'a> {
    tree: &'a ModuleTree,
    /// The `moved` blocks by their `from` address, made absolute and without keys.
    by_source: HashMap<Address, Vec<MoveStatement<'a>>>,
    /// Both ends of every `moved` block and their modules, absolute and without keys. No move is
    /// implied for these addresses.
    mentioned: HashSet<Address>,
}

#[derive(Clone, Copy)]
struct MoveStatement<'a> {
    module_index: usize,
    /// The depth of the module that holds the `moved` block, where the root module has 0.
    depth: usize,
    moved: &'a Moved,
}

fn under(modules: &[(Text, Key)], address: &Address) -> Address {
    Address { modules: [modules, &address.modules].concat(), resource: address.resource.clone() }
}

fn last_key(address: &Address) -> &Key {
    address
        .resource
        .as_ref()
        .map(|(_, key)| key)
        .or(address.modules.last().map(|(_, key)| key))
        .unwrap_or(&Key::None)
}

fn address_of(instance: &Instance) -> Address {
    Address {
        modules: instance.module.clone(),
        resource: Some((instance.resource.clone(), instance.key.clone())),
    }
}

/// The addresses that contain `instance`, without keys: its resource, and then each enclosing
/// module from the inside out.
fn containers(instance: &Instance) -> impl Iterator<Item = Address> {
    let block = address_of(instance).without_keys();
    let modules = Vec::from_iter(
        (1..=block.modules.len())
            .rev()
            .map(|depth| Address { modules: block.modules[..depth].to_vec(), resource: None }),
    );
    [block].into_iter().chain(modules)
}

impl MoveStatement<'_> {
    /// A block with a key at either end moves one instance. Any other block moves all instances.
    fn is_for_one(&self) -> bool {
        *last_key(&self.moved.from) != Key::None || *last_key(&self.moved.to) != Key::None
    }

    fn selects(&self, end: &Address, instance: &Instance) -> bool {
        let Some(outer) = instance.module.get(..self.depth) else { return false };
        let end = under(outer, end);
        let own = if end.resource.is_some() {
            Some(&instance.key)
        } else {
            instance.module.get(end.modules.len() - 1).map(|(_, key)| key)
        };
        end.contains(instance) && (!self.is_for_one() || own == Some(last_key(&end)))
    }

    /// The new address of an instance that this block selects.
    fn destination(&self, instance: &Instance) -> Instance {
        let Address { mut modules, resource } =
            under(&instance.module[..self.depth], &self.moved.to);
        if let Some((resource, key)) = resource {
            return Instance {
                module: modules,
                resource,
                key: if self.is_for_one() { key } else { instance.key.clone() },
            };
        }
        let (outer, inner) = instance.module.split_at(self.depth + self.moved.from.modules.len());
        if let Some((new, old)) =
            modules.last_mut().zip(outer.last()).filter(|_| !self.is_for_one())
        {
            new.1 = old.1.clone();
        }
        Instance { module: [&modules, inner].concat(), ..instance.clone() }
    }
}

/// The new key of an instance whose block has gained or lost `count`.
fn implied(repetition: &Repetition, key: &Key) -> Option<Key> {
    match (repetition, key) {
        (Repetition::Count(_), Key::None) => Some(Key::Index(0)),
        (Repetition::Once | Repetition::Enabled(_), Key::Index(0)) => Some(Key::None),
        _ => None,
    }
}

impl<'a> Moves<'a> {
    pub fn of(tree: &'a ModuleTree) -> EngineResult<Self> {
        let mut moves = Self { tree, by_source: HashMap::new(), mentioned: HashSet::new() };
        let mut errors = Vec::new();
        let mut forwards = HashMap::new();
        let mut backwards = HashMap::new();
        for (module_index, moved) in tree
            .0
            .iter()
            .enumerate()
            .flat_map(|(at, node)| node.module.moves.iter().map(move |moved| (at, moved)))
        {
            let outer = tree.0[module_index].address().modules;
            let statement = MoveStatement { module_index, depth: outer.len(), moved };
            let [from, to] =
                [&moved.from, &moved.to].map(|end| (under(&outer, end), statement.is_for_one()));
            let modes = [&from, &to]
                .map(|(address, _)| address.resource.as_ref().map(|(name, _)| name.mode));
            let problem = if from == to {
                Some("It moves an object to where it is.")
            } else if modes[0] != modes[1] {
                Some("It cannot move between a resource and a data source.")
            } else if *forwards.entry(from.clone()).or_insert(to.clone()) != to {
                Some("Another block moves the same object elsewhere.")
            } else if *backwards.entry(to.clone()).or_insert(from.clone()) != from {
                Some("Another block moves another object to the same place.")
            } else {
                None
            };
            let onwards =
                std::iter::successors(Some(&to), |end| forwards.get(*end)).take(forwards.len() + 1);
            let problem = problem.or(onwards
                .into_iter()
                .any(|end| *end == from)
                .then_some("It closes a circle of moves."));
            errors.extend(
                problem
                    .map(|detail| Diagnostic::error("Invalid moved block", detail).at(moved.span)),
            );
            for end in [from.0.without_keys(), to.0.without_keys()] {
                moves.mentioned.extend([Address { resource: None, ..end.clone() }, end]);
            }
            moves.by_source.entry(from.0.without_keys()).or_default().push(statement);
        }
        fail_if_any(errors).map(|()| moves)
    }

    /// The unused `moved` block that applies to `instance`. The innermost address wins, and a block
    /// for one instance wins over a block for all.
    fn statement_for(
        &self,
        instance: &Instance,
        used: &[MoveStatement],
    ) -> Option<MoveStatement<'a>> {
        containers(instance).filter(|_| !self.by_source.is_empty()).find_map(|container| {
            let fresh = self.by_source.get(&container)?.iter().filter(|statement| {
                !used.iter().any(|old| std::ptr::eq(old.moved, statement.moved))
            });
            fresh
                .filter(|statement| statement.selects(&statement.moved.from, instance))
                .min_by_key(|statement| !statement.is_for_one())
                .copied()
        })
    }

    fn with_implied_keys(&self, instance: &Instance, state: &State) -> Instance {
        let mut moved = instance.clone();
        let mut module_index = 0;
        let is_free = |address: Address| !self.mentioned.contains(&address.without_keys());
        for (depth, (name, key)) in instance.module.iter().enumerate() {
            let Some(&callee) = self.tree.0[module_index].callees.get(name) else { return moved };
            let new = implied(&self.tree.0[module_index].module.calls[name].repetition, key);
            if let Some(new) = new.filter(|_| {
                is_free(Address { modules: instance.module[..=depth].to_vec(), resource: None })
            }) {
                moved.module[depth].1 = new;
            }
            module_index = callee;
        }
        let block = self.tree.0[module_index].module.resources.get(&instance.resource);
        if let Some(key) = block
            .and_then(|block| implied(&block.repetition, &instance.key))
            .filter(|_| is_free(address_of(instance)))
        {
            moved.key = key;
        }
        if moved != *instance && state.current(&moved).is_some() { instance.clone() } else { moved }
    }

    /// Moves the objects of `state`, and returns the previous address of each moved instance. An
    /// object whose destination is taken stays where it is.
    pub fn apply(
        &self,
        mut state: State,
        targets: &Targets,
        control: &OperationControl,
    ) -> EngineResult<(State, BTreeMap<Instance, Instance>)> {
        let instances = BTreeSet::from_iter(
            state.objects.keys().map(|object_address| &object_address.instance),
        );
        let (leaving, staying): (Vec<_>, Vec<_>) =
            instances.into_iter().partition(|instance| self.statement_for(instance, &[]).is_some());
        let mut occupants_by_container = HashMap::<_, Vec<_>>::new();
        for instance in staying.iter().filter(|_| !leaving.is_empty()) {
            for container in containers(instance) {
                occupants_by_container.entry(container).or_default().push(*instance);
            }
        }
        let blocked = |from: &Instance, to: &Instance| {
            let detail = format!(
                "{from} cannot move to {to}, since the state has an object there. It will be \
                 destroyed."
            );
            control
                .warn(Diagnostic::warning("Unresolved resource instance address changes", detail));
        };
        let mut moved_from = BTreeMap::new();
        let mut is_taken = HashMap::new();
        for &origin in staying.iter().chain(&leaving) {
            let mut now = self.with_implied_keys(origin, &state);
            let mut used = Vec::new();
            while let Some(statement) = self.statement_for(&now, &used) {
                let next = statement.destination(&now);
                let outer = &now.module[..statement.depth];
                let destination = under(outer, &statement.moved.to);
                let occupants =
                    occupants_by_container.get(&destination.without_keys()).into_iter().flatten();
                let holds = |occupant: &&Instance| {
                    occupant.module.starts_with(outer)
                        && statement.selects(&statement.moved.to, occupant)
                };
                if *is_taken
                    .entry((destination, statement.is_for_one()))
                    .or_insert_with(|| occupants.into_iter().any(holds))
                {
                    blocked(&now, &next);
                    break;
                }
                used.push(statement);
                now = next;
            }
            match moved_from.entry(now) {
                Entry::Occupied(taken) => blocked(origin, taken.key()),
                Entry::Vacant(free) => {
                    free.insert(origin.clone());
                }
            }
        }
        moved_from.retain(|new, old| new != old);
        let outside = moved_from
            .iter()
            .filter(|(new, _)| new.resource.mode == Mode::Managed)
            .flat_map(|(new, old)| [new, old])
            .filter(|instance| !targets.include(instance));
        let outside = Vec::from_iter(outside);
        if !outside.is_empty() {
            let (advice, flag) = match targets.excluded[..] {
                [] => ("Plan without -target, or add:", "-target="),
                _ => ("Plan without excluding these:", ""),
            };
            let list = String::from_iter(outside.iter().map(|it| format!("\n  {flag}'{it}'")));
            let summary = "Moved resource instances excluded by targeting";
            return Err(Diagnostic::error(summary, format!("{advice}{list}")).into());
        }
        let destinations =
            HashMap::<_, _>::from_iter(moved_from.iter().map(|(new, old)| (old, new)));
        let count = state.objects.len();
        state.objects = BTreeMap::from_iter(std::mem::take(&mut state.objects).into_iter().map(
            |(object_address, record)| {
                (
                    ObjectAddress {
                        instance: destinations
                            .get(&object_address.instance)
                            .map_or(object_address.instance, |destination| (*destination).clone()),
                        ..object_address
                    },
                    record,
                )
            },
        ));
        if state.objects.len() != count {
            let detail = "They would put two objects at one address. Apply them one at a time.";
            return Err(Diagnostic::error("Conflicting moves", detail).into());
        }
        Ok((state, moved_from))
    }

    /// Checks that the configuration no longer declares the `from` address of any `moved` block.
    pub fn check_sources(&self, walk: &GraphWalk, declared: &HashSet<Instance>) -> EngineResult {
        let mut errors = Vec::new();
        for (source, statement) in self
            .by_source
            .iter()
            .flat_map(|(source, all)| all.iter().map(move |statement| (source, statement)))
        {
            let exists =
                |from: Address| match (from.clone().into_instance(), statement.is_for_one()) {
                    (Some(instance), true) => declared.contains(&instance),
                    (Some(instance), false) => {
                        walk.graph.declared(&instance).is_some()
                            && walk.frame(&instance.module).is_some()
                    }
                    (None, true) => walk.frame(&from.modules).is_some(),
                    (None, false) => {
                        let caller = from.modules[..from.modules.len() - 1].to_vec();
                        self.tree.find(source.modules.iter().map(|(name, _)| name)).is_some()
                            && walk.frame(&caller).is_some()
                    }
                };
            if walk
                .frames(statement.module_index)
                .any(|frame| exists(under(&frame.path, &statement.moved.from)))
            {
                let detail = format!(
                    "{} is still declared. Rename that block to {}, or delete this one.",
                    statement.moved.from, statement.moved.to
                );
                errors.push(
                    Diagnostic::error("Moved object still exists", detail).at(statement.moved.span),
                );
            }
        }
        fail_if_any(errors)
    }
}
