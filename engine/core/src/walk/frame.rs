//! The values in one instance of a module.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use sluice_engine_module::address::{Key, ModulePath};
use sluice_engine_value::{Text, Type, Value};

use crate::graph::VertexId;
use crate::locked;
use crate::repetition::{Expansion, RepetitionData};

/// The values that a walk has computed in one instance of a module.
#[derive(Default)]
pub struct ModuleFrame {
    pub module_index: usize,
    pub path: ModulePath,
    /// The frame of the calling module, and which instance of the call this frame is.
    pub caller: Option<(Arc<ModuleFrame>, RepetitionData)>,
    /// The values of variables, locals and outputs.
    values: Mutex<HashMap<VertexId, Value>>,
    resources: Mutex<HashMap<VertexId, InstanceGroup<Value>>>,
    /// The outputs of each module call, by the `end` vertex of the called module.
    calls: Mutex<HashMap<VertexId, InstanceGroup<Outputs>>>,
}

pub type Outputs = BTreeMap<Text, Value>;

/// The instances of one resource block or module call.
struct InstanceGroup<T> {
    expansion: Expansion,
    /// The type of an instance that has no value.
    ty: Type,
    members: BTreeMap<Key, T>,
    /// All instances as one value. It is cached, since each of a thousand instances may refer to a
    /// thousand others.
    whole: Option<Value>,
}

impl<T> InstanceGroup<T> {
    fn whole(&mut self, value: impl Fn(&T) -> Value) -> Value {
        let Self { expansion, ty, members, whole } = self;
        let at = |key: Key| members.get(&key).map_or_else(|| Value::unknown(ty.clone()), &value);
        let build = || match expansion {
            Expansion::Single => at(Key::None),
            Expansion::Optional => {
                members.get(&Key::None).map_or_else(|| Value::null(ty.clone()), &value)
            }
            Expansion::Open => Value::dynamic(),
            Expansion::List => {
                let last = members
                    .keys()
                    .rev()
                    .find_map(|key| if let Key::Index(at) = key { Some(at + 1) } else { None });
                Value::tuple((0..last.unwrap_or(0)).map(Key::Index).map(at))
            }
            Expansion::Map => Value::object(members.iter().filter_map(|(key, instance)| {
                if let Key::Name(name) = key { Some((name.clone(), value(instance))) } else { None }
            })),
        };
        whole.get_or_insert_with(build).clone()
    }
}

impl ModuleFrame {
    pub fn new(
        module_index: usize,
        path: ModulePath,
        caller: Option<(Arc<Self>, RepetitionData)>,
    ) -> Self {
        Self { module_index, path, caller, ..Self::default() }
    }

    pub fn value(&self, id: VertexId) -> Option<Value> {
        locked(&self.values).get(&id).cloned()
    }

    pub fn set_value(&self, id: VertexId, value: Value) {
        locked(&self.values).insert(id, value);
    }

    pub fn declare_resource(&self, id: VertexId, expansion: Expansion, ty: Type) {
        locked(&self.resources)
            .insert(id, InstanceGroup { expansion, ty, members: BTreeMap::new(), whole: None });
    }

    pub fn set_instance(&self, id: VertexId, key: &Key, value: Value) {
        if let Some(group) = locked(&self.resources).get_mut(&id) {
            group.members.insert(key.clone(), value);
            group.whole = None;
        }
    }

    pub fn resource(&self, id: VertexId) -> Option<Value> {
        locked(&self.resources).get_mut(&id).map(|group| group.whole(Value::clone))
    }

    pub fn declare_call(
        &self,
        id: VertexId,
        expansion: Expansion,
        members: BTreeMap<Key, Outputs>,
    ) {
        locked(&self.calls)
            .insert(id, InstanceGroup { expansion, ty: Type::Dynamic, members, whole: None });
    }

    pub fn set_output(&self, id: VertexId, key: &Key, name: &Text, value: Value) {
        if let Some(group) = locked(&self.calls).get_mut(&id) {
            group.members.entry(key.clone()).or_default().insert(name.clone(), value);
            group.whole = None;
        }
    }

    /// One output of a module call. Returns `None` unless the call has a single instance.
    pub fn output(&self, id: VertexId, name: &str) -> Option<Value> {
        let calls = locked(&self.calls);
        calls
            .get(&id)
            .filter(|group| group.expansion == Expansion::Single)?
            .members
            .get(&Key::None)?
            .get(name)
            .cloned()
    }

    pub fn call(&self, id: VertexId) -> Option<Value> {
        locked(&self.calls)
            .get_mut(&id)
            .map(|group| group.whole(|outputs| Value::object(outputs.clone())))
    }
}
