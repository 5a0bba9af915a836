//! The addresses of resources, modules and their instances.

use std::fmt;

use sluice_engine_syntax::{
    Diagnostic, Expr, ExprKind, StepKind, TraversalStep, is_identifier, parse_expression,
};
use sluice_engine_value::{Data, Text, Value, text};
use sluice_formats::address::{AddressStep, steps};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mode {
    Data,
    Ephemeral,
    Managed,
}

impl Mode {
    pub fn of_keyword(keyword: &str) -> Option<Self> {
        [("resource", Self::Managed), ("data", Self::Data), ("ephemeral", Self::Ephemeral)]
            .into_iter()
            .find(|&(word, _)| word == keyword)
            .map(|(_, mode)| mode)
    }
}

/// The name of a resource within its module.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceName {
    pub mode: Mode,
    pub kind: Text,
    pub name: Text,
}

impl ResourceName {
    /// The local name of the provider that a resource has unless it names another.
    pub fn implied_provider(&self) -> &str {
        self.kind.split('_').next().unwrap_or_default()
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.mode {
            Mode::Managed => "",
            Mode::Data => "data.",
            Mode::Ephemeral => "ephemeral.",
        };
        write!(f, "{prefix}{}.{}", self.kind, self.name)
    }
}

/// The key of an instance of a resource or a module.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    #[default]
    None,
    Index(usize),
    Name(Text),
}

impl Key {
    pub fn of(value: &Value) -> Option<Self> {
        match value.data() {
            Data::String(name) => Some(Self::Name(name.clone())),
            Data::Number(index) => index.to_i64()?.try_into().ok().map(Self::Index),
            _ => None,
        }
    }

    pub fn value(&self) -> Option<Value> {
        match self {
            Self::None => None,
            Self::Index(index) => Some((*index).into()),
            Self::Name(name) => Some(name.into()),
        }
    }

    /// Reads a key with its brackets. Empty text is no key.
    pub fn from_text(text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::None);
        }
        let literal = text.strip_prefix('[')?.strip_suffix(']')?;
        Self::constant(&parse_expression(Default::default(), literal).ok()?).ok()
    }

    fn constant(expr: &Expr) -> Result<Self, Diagnostic> {
        let key = if let ExprKind::Literal(value) = &expr.kind { Self::of(value) } else { None };
        key.ok_or_else(|| {
            Diagnostic::error(
                "Invalid address",
                "A key here must be a whole number or a string, written out.",
            )
            .at(expr.span)
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Index(index) => write!(f, "[{index}]"),
            Self::Name(name) => {
                write!(f, "[{}]", text::quote(name).replace("${", "$${").replace("%{", "%%{"))
            }
        }
    }
}

/// The address of a module or a resource, or of one instance of either.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub modules: Vec<(Text, Key)>,
    pub resource: Option<(ResourceName, Key)>,
}

impl Address {
    pub fn parse(expr: &Expr) -> Result<Self, Diagnostic> {
        Self::parse_with(expr, &mut Key::constant)
    }

    pub fn parse_with(
        expr: &Expr,
        key_of: &mut dyn FnMut(&Expr) -> Result<Key, Diagnostic>,
    ) -> Result<Self, Diagnostic> {
        let invalid = || {
            Diagnostic::error(
                "Invalid address",
                "An address is required, such as aws_vpc.main, aws_subnet.a[0] or module.network.",
            )
            .at(expr.span)
        };
        let ExprKind::Reference(root, steps) = &expr.kind else { return Err(invalid()) };
        // Each part is a name, with the key that follows it.
        let mut parts = vec![(root.clone(), Key::None)];
        for TraversalStep { kind, .. } in steps {
            match (kind, parts.last_mut()) {
                (StepKind::Attribute(name), _) => parts.push((name.clone(), Key::None)),
                (StepKind::Index(key), Some((_, last @ Key::None))) => *last = key_of(key)?,
                _ => return Err(invalid()),
            }
        }
        Self::from_steps(&parts).ok_or_else(invalid)
    }

    /// Reads an address from a state, a plan or the command line.
    fn from_text(text: &str) -> Option<Self> {
        let mut parts = Vec::<(Text, Key)>::new();
        for AddressStep { name, key } in steps(text.trim()) {
            let key = Key::from_text(key)?;
            match (name.parse(), parts.last_mut()) {
                // `x.y.0` is the old way to write `x.y[0]`.
                (Ok(index), Some((_, last @ Key::None))) if key == Key::None => {
                    *last = Key::Index(index);
                }
                _ if is_identifier(name) => parts.push((name.into(), key)),
                _ => return None,
            }
        }
        Self::from_steps(&parts)
    }

    /// Sorts names, each with the key that follows it, into module calls and a resource.
    fn from_steps(parts: &[(Text, Key)]) -> Option<Self> {
        let mut address = Self::default();
        let mut rest = parts;
        while let [(keyword, Key::None), (name, key), after @ ..] = rest
            && &**keyword == "module"
        {
            address.modules.push((name.clone(), key.clone()));
            rest = after;
        }
        let written = rest
            .first()
            .filter(|first| first.1 == Key::None)
            .and_then(|first| Mode::of_keyword(&first.0))
            .filter(|mode| *mode != Mode::Managed);
        address.resource = match &rest[usize::from(written.is_some())..] {
            [] if written.is_none() => None,
            [(kind, Key::None), (name, key)] => Some((
                ResourceName {
                    mode: written.unwrap_or(Mode::Managed),
                    kind: kind.clone(),
                    name: name.clone(),
                },
                key.clone(),
            )),
            _ => return None,
        };
        Some(address)
    }

    pub fn into_instance(self) -> Option<Instance> {
        self.resource.map(|(resource, key)| Instance { module: self.modules, resource, key })
    }

    /// Whether this address covers `instance`, as `-target` reads it: a last step with no key
    /// stands for all of its instances.
    pub fn contains(&self, instance: &Instance) -> bool {
        let covers = |own: &Key, other: &Key| *own == Key::None || own == other;
        match (&self.resource, self.modules.split_last()) {
            (Some((name, key)), _) => {
                self.modules == instance.module
                    && *name == instance.resource
                    && covers(key, &instance.key)
            }
            (None, Some(((name, key), outer))) => {
                let last = instance.module.strip_prefix(outer).and_then(<[_]>::first);
                last.is_some_and(|last| last.0 == *name && covers(key, &last.1))
            }
            (None, None) => true,
        }
    }

    pub fn without_keys(&self) -> Self {
        Self {
            modules: self.modules.iter().map(|(name, _)| (name.clone(), Key::None)).collect(),
            resource: self.resource.as_ref().map(|(name, _)| (name.clone(), Key::None)),
        }
    }

    pub fn has_keys(&self) -> bool {
        self.modules
            .iter()
            .map(|(_, key)| key)
            .chain(self.resource.iter().map(|(_, key)| key))
            .any(|key| *key != Key::None)
    }
}

/// The path from the root module to one instance of a module.
pub type ModulePath = Vec<(Text, Key)>;

/// The address of one instance of a resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instance {
    pub module: ModulePath,
    pub resource: ResourceName,
    pub key: Key,
}

impl Instance {
    /// The address of the instance's resource block, which has no key anywhere.
    pub fn block(&self) -> Self {
        let module = self.module.iter().map(|(name, _)| (name.clone(), Key::None)).collect();
        Self { module, resource: self.resource.clone(), key: Key::None }
    }

    pub fn module_address(&self) -> Address {
        Address { modules: self.module.clone(), resource: None }
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.module.iter().try_for_each(|(name, key)| write!(f, "module.{name}{key}."))?;
        write!(f, "{}{}", self.resource, self.key)
    }
}

impl std::str::FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::from_text(text).ok_or_else(|| {
            format!("{text:?} is no address, such as aws_subnet.a[0] or module.network[\"eu\"]")
        })
    }
}

impl std::str::FromStr for Instance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<Address>()?.into_instance().ok_or_else(|| format!("{text} is no resource"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let modules = self.modules.iter().map(|(name, key)| format!("module.{name}{key}"));
        f.write_str(
            &modules
                .chain(self.resource.iter().map(|(name, key)| format!("{name}{key}")))
                .collect::<Vec<_>>()
                .join("."),
        )
    }
}
