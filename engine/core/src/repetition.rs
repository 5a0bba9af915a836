//! `count`, `for_each` and `enabled`.

use sluice_engine_module::Repetition;
use sluice_engine_module::address::Key;
use sluice_engine_value::convert::convert;
use sluice_engine_value::{Marks, Type, Value};

const MAX_INSTANCES: usize = 100_000;

/// How the instances of a block are combined into the value that a reference to it has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expansion {
    Single,
    Optional,
    List,
    Map,
    /// The number of instances is unknown. While validating, one instance stands for any number.
    Open,
}

/// An instance's key, with the values of `count.index`, `each.key` and `each.value` in it.
#[derive(Clone, Default)]
pub struct RepetitionData {
    pub key: Key,
    pub index: Option<Value>,
    pub each_key: Option<Value>,
    pub each_value: Option<Value>,
}

impl Expansion {
    pub fn of(repetition: &Repetition) -> Self {
        match repetition {
            Repetition::Count(_) => Self::List,
            Repetition::ForEach(_) => Self::Map,
            Repetition::Enabled(_) => Self::Optional,
            Repetition::Once => Self::Single,
        }
    }
}

impl RepetitionData {
    /// The repetition data that can be told from a key in the state, which lacks `each.value`.
    pub fn of(key: Key) -> Self {
        let (index, each_key) = match key {
            Key::Name(_) => (None, key.value()),
            _ => (key.value(), None),
        };
        Self { key, index, each_key, each_value: None }
    }

    pub fn any(repetition: &Repetition) -> Self {
        let unknown =
            |expansion, ty| (Expansion::of(repetition) == expansion).then(|| Value::unknown(ty));
        Self {
            key: Key::None,
            index: unknown(Expansion::List, Type::Number),
            each_key: unknown(Expansion::Map, Type::String),
            each_value: unknown(Expansion::Map, Type::Dynamic),
        }
    }
}

/// The instances of a block, or `None` if they are not known yet. The error is a diagnostic's
/// detail.
pub type KnownInstances = Result<Option<Vec<RepetitionData>>, String>;

pub fn count(value: &Value) -> KnownInstances {
    let number = convert(value, &Type::Number).ok().filter(|number| !number.is_null());
    let number = number.ok_or("It must be a number, and not null.")?;
    let Some(number) = number.as_number() else { return Ok(None) };
    let count = number
        .to_i64()
        .and_then(|count| usize::try_from(count).ok())
        .filter(|count| *count <= MAX_INSTANCES);
    let count =
        count.ok_or_else(|| format!("It must be a whole number from 0 to {MAX_INSTANCES}."))?;
    Ok(Some((0..count).map(|index| RepetitionData::of(Key::Index(index))).collect()))
}

pub fn enabled(value: &Value) -> KnownInstances {
    let flag =
        convert(value, &Type::Bool).ok().filter(|flag| !flag.is_null() && flag.marks().is_empty());
    let flag = flag.ok_or("It must be true or false, and neither null nor sensitive.")?.as_bool();
    Ok(flag.map(|is_on| vec![RepetitionData::default(); usize::from(is_on)]))
}

/// The instances that a `for_each` value stands for. Only an `import` block takes a list.
pub fn for_each(value: &Value, takes_list: bool) -> KnownInstances {
    let ty = value.ty();
    let is_set = matches!(ty, Type::Set(_));
    if value.marks().has(Marks::SENSITIVE) {
        return Err("It is sensitive, and its keys would show in every address.".into());
    }
    if value.is_null()
        || !(ty.is_mapping() || is_set || *ty == Type::Dynamic || (takes_list && ty.is_sequence()))
    {
        let given = if value.is_null() { "null".into() } else { ty.with_article() };
        return Err(format!(
            "It must be a map or a set of strings, and this is {given}. toset makes a set of a \
             list."
        ));
    }
    if !value.is_known() || (is_set && !value.is_wholly_known()) {
        return Ok(None);
    }
    let key_data = |(key, value): (Value, &Value)| {
        let own = Key::of(&key).filter(|key| !is_set || matches!(key, Key::Name(_)));
        let own = own.ok_or("A set here must hold only strings, and no null.")?;
        Ok(RepetitionData {
            key: own,
            index: None,
            each_key: Some(key),
            each_value: Some(value.clone()),
        })
    };
    value.pairs().map(key_data).collect::<Result<_, _>>().map(Some)
}
