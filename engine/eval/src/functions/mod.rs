//! The built-in functions.
//!
//! A function's body sees no null, unknown or marked argument unless the parameter says that it
//! takes those. Otherwise the call itself returns an unknown result, or passes the marks on.

mod charsets;
mod codecs;
mod crypto;
mod csv;
mod dates;
pub(crate) mod files;
mod format;
mod go_math;
mod gzip;
mod lists;
mod maps;
mod math;
mod networks;
mod patterns;
mod re2;
mod sets;
mod strings;
mod values;
mod yaml;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use sluice_engine_value::{Error, Marks, Number, Result, Type, Value};

pub use self::files::clean as clean_path;
use crate::FunctionHost;

type FunctionTable = BTreeMap<&'static str, Function>;

static TABLE: LazyLock<FunctionTable> = LazyLock::new(|| {
    let families = [
        codecs::define,
        crypto::define,
        dates::define,
        files::define,
        format::define,
        lists::define,
        maps::define,
        math::define,
        networks::define,
        patterns::define,
        sets::define,
        strings::define,
        values::define,
        yaml::define,
    ];
    let mut table = FunctionTable::new();
    for define in families.iter() {
        define(&mut table);
    }
    table
});

pub fn find(name: &str) -> Option<&'static Function> {
    TABLE.get(name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    TABLE.keys().copied()
}

#[derive(Clone)]
pub struct Parameter {
    pub ty: Type,
    pub takes_null: bool,
    pub takes_unknown: bool,
    pub takes_marks: bool,
    /// Whether the parameter takes an argument whose type is not known.
    pub takes_untyped: bool,
}

const BOOLS: fn() -> Parameter = || Parameter::of(Type::list(Type::Bool));
const STRINGS: fn() -> Parameter = || Parameter::of(Type::list(Type::String));
const LIST: fn() -> Parameter = || Parameter::of(Type::list(Type::Dynamic));
const STRING: Parameter = Parameter::of(Type::String);
const NUMBER: Parameter = Parameter::of(Type::Number);
const ANY: Parameter = Parameter::of(Type::Dynamic);

impl Parameter {
    pub const fn of(ty: Type) -> Self {
        Self {
            ty,
            takes_null: false,
            takes_unknown: false,
            takes_marks: false,
            takes_untyped: false,
        }
    }

    fn or_null(self) -> Self {
        Self { takes_null: true, takes_untyped: true, ..self }
    }

    fn or_unknown(self) -> Self {
        Self { takes_unknown: true, ..self }
    }

    fn or_untyped(self) -> Self {
        Self { takes_untyped: true, ..self }
    }

    fn marked(self) -> Self {
        Self { takes_marks: true, ..self }
    }
}

type Typing = Arc<dyn Fn(&[Value]) -> Result<Type> + Send + Sync>;
type FunctionBody = Arc<dyn Fn(&CallArguments) -> Result<Value> + Send + Sync>;

#[derive(Clone)]
pub struct Function {
    parameters: Vec<Parameter>,
    rest: Option<Parameter>,
    typing: Typing,
    body: FunctionBody,
    may_be_null: bool,
}

pub struct CallArguments<'a> {
    values: Vec<Value>,
    /// The type of the function's result.
    ty: Type,
    host: &'a FunctionHost,
}

impl Deref for CallArguments<'_> {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.values
    }
}

fn whole(value: &Value) -> Result<i64> {
    value
        .as_number()
        .and_then(Number::to_i64)
        .ok_or_else(|| Error::new(format!("{value} is no whole number that fits in 64 bits")))
}

impl CallArguments<'_> {
    fn text(&self, at: usize) -> &str {
        self[at].as_str().unwrap_or_default()
    }

    fn number(&self, at: usize) -> Number {
        self[at].as_number().cloned().unwrap_or_else(|| 0.into())
    }

    fn whole(&self, at: usize) -> Result<i64> {
        whole(&self[at])
    }

    /// The marks of the arguments themselves, without those of their parts.
    fn marks(&self) -> Marks {
        self.iter().map(Value::marks).collect()
    }

    fn unknown(&self) -> Result<Value> {
        Ok(Value::unknown(self.ty.clone()))
    }

    /// The element type of the result, if the result is a collection.
    fn element(&self) -> &Type {
        self.ty.element().unwrap_or(&Type::Dynamic)
    }
}

/// A function without its body. By default its result is a string, and never null.
pub struct Signature {
    parameters: Vec<Parameter>,
    rest: Option<Parameter>,
    typing: Typing,
    may_be_null: bool,
}

pub fn with_parameters(parameters: impl Into<Vec<Parameter>>) -> Signature {
    Signature {
        parameters: parameters.into(),
        rest: None,
        typing: Arc::new(|_| Ok(Type::String)),
        may_be_null: false,
    }
}

impl Signature {
    pub fn variadic(self, rest: Parameter) -> Self {
        Self { rest: Some(rest), ..self }
    }

    pub fn returning(self, ty: Type) -> Self {
        self.returning_with(move |_| Ok(ty.clone()))
    }

    /// Works out the result's type with `typing`, which also sees unknown arguments and may refuse
    /// them.
    fn returning_with(
        self,
        typing: impl Fn(&[Value]) -> Result<Type> + Send + Sync + 'static,
    ) -> Self {
        Self { typing: Arc::new(typing), ..self }
    }

    /// Lets an unknown result turn out to be null. OpenTofu also allows this for a few functions
    /// that never return null.
    pub fn or_null(self) -> Self {
        Self { may_be_null: true, ..self }
    }

    pub fn implemented_by(
        self,
        body: impl Fn(&CallArguments) -> Result<Value> + Send + Sync + 'static,
    ) -> Function {
        Function {
            parameters: self.parameters,
            rest: self.rest,
            typing: self.typing,
            body: Arc::new(body),
            may_be_null: self.may_be_null,
        }
    }
}

/// A function from one string to another.
fn on_text(body: fn(&str) -> Result<String>) -> Function {
    with_parameters([STRING]).implemented_by(move |args| body(args.text(0)).map(Value::from))
}

/// A function whose result differs from call to call, so that a plan cannot know it.
fn impure(signature: Signature, body: fn(&CallArguments) -> Result<Value>) -> Function {
    signature
        .implemented_by(move |args| if args.host.is_planning { args.unknown() } else { body(args) })
}

impl Function {
    pub(crate) fn parameter(&self, at: usize) -> &Parameter {
        static SPARE: Parameter = ANY;
        self.parameters.get(at).or(self.rest.as_ref()).unwrap_or(&SPARE)
    }

    pub(crate) fn check_count(&self, given: usize) -> Result<(), String> {
        let needed = self.parameters.len();
        let at_least = if self.rest.is_some() { "at least " } else { "" };
        let is_right = given == needed || (given > needed && self.rest.is_some());
        if is_right {
            return Ok(());
        }
        let plural = if needed == 1 { "" } else { "s" };
        Err(format!("takes {at_least}{needed} argument{plural}, and here are {given}"))
    }

    /// Calls the function. The arguments must have their parameters' types already.
    pub(crate) fn call(&self, mut values: Vec<Value>, host: &FunctionHost) -> Result<Value> {
        let mut marks = Marks::NONE;
        let mut is_known = true;
        let mut is_typed = true;
        for (at, value) in values.iter_mut().enumerate() {
            let parameter = self.parameter(at);
            if !parameter.takes_marks {
                marks |= value.deep_marks();
                *value = value.unmarked_deep();
            }
            is_known &= value.is_known() || parameter.takes_unknown;
            is_typed &= *value.ty() != Type::Dynamic || parameter.takes_untyped;
        }
        if !is_typed {
            return Ok(Value::dynamic().marked(marks));
        }
        let arguments = CallArguments { ty: (self.typing)(&values)?, values, host };
        let result = if is_known { (self.body)(&arguments)? } else { arguments.unknown()? };
        Ok(if self.may_be_null { result } else { result.not_null() }.marked(marks))
    }
}
