//! A provider's description of an object, and the rules that follow from it.

mod contract;
mod decode;
mod ignore;
mod proposal;
mod references;
mod stored;
mod written;

pub use contract::{ContractResult, check_outcome};
pub use ignore::keep_prior;
use sluice_engine_value::{PathStep, Text, Type, Value};

/// The schema of a block's body, and of the object that the body decodes to.
#[derive(Clone, Debug)]
pub struct BlockSchema {
    /// The attributes and nested blocks, sorted by name as the attributes of an object are.
    pub fields: Vec<Field>,
    pub ty: Type,
    has_sensitive: bool,
    /// Whether the legacy SDK could have produced this schema. Only then may an attribute be
    /// written as blocks.
    is_legacy: bool,
}

/// An attribute or a kind of nested block.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: Text,
    pub ty: Type,
    pub nested: Option<NestedSchema>,
    pub is_required: bool,
    pub is_optional: bool,
    pub is_computed: bool,
    pub is_sensitive: bool,
    pub is_write_only: bool,
    pub is_deprecated: bool,
}

#[derive(Clone, Debug)]
pub struct NestedSchema {
    pub nesting: Nesting,
    pub block: BlockSchema,
    /// How many blocks there may be, or `None` if the field is written as an argument.
    pub repeats: Option<std::ops::RangeInclusive<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    Single,
    /// A single block that is never null.
    Group,
    List,
    Set,
    Map,
}

impl Field {
    pub fn optional(name: &str, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            nested: None,
            is_required: false,
            is_optional: true,
            is_computed: false,
            is_sensitive: false,
            is_write_only: false,
            is_deprecated: false,
        }
    }

    pub fn required(name: &str, ty: Type) -> Self {
        Self { is_required: true, is_optional: false, ..Self::optional(name, ty) }
    }

    pub fn computed(name: &str, ty: Type) -> Self {
        Self { is_computed: true, is_optional: false, ..Self::optional(name, ty) }
    }

    pub fn nested(name: &str, nested: NestedSchema) -> Self {
        let ty = nested.around(nested.block.ty.clone());
        Self { nested: Some(nested), ..Self::optional(name, ty) }
    }

    /// The field's nested schema, if it is written as blocks.
    pub fn blocks(&self) -> Option<&NestedSchema> {
        self.nested.as_ref().filter(|nested| nested.repeats.is_some())
    }

    fn could_be_legacy(&self) -> bool {
        match (&self.nested, &self.ty) {
            (Some(nested), _) => nested.repeats.is_some() && nested.block.is_legacy,
            (_, Type::Object(_) | Type::Tuple(_)) => false,
            (_, Type::Map(element)) if matches!(**element, Type::Object(_)) => false,
            (_, ty) => ty.element().and_then(Type::element).is_none_or(Type::is_primitive),
        }
    }

    /// The type constraint to which the field's configured value is converted.
    fn constraint(&self) -> Type {
        let Some(nested) = &self.nested else { return self.ty.clone() };
        let fields = &nested.block.fields;
        nested.around(Type::object_with_optional(
            fields.iter().map(|field| (field.name.clone(), field.constraint())),
            fields
                .iter()
                .filter(|field| !field.is_required)
                .map(|field| field.name.clone())
                .collect(),
        ))
    }

    /// The field's value when the configuration does not set it.
    fn absent(&self) -> Value {
        self.blocks().map_or_else(|| Value::null(self.ty.clone()), NestedSchema::absent)
    }
}

impl NestedSchema {
    pub fn is_single(&self) -> bool {
        matches!(self.nesting, Nesting::Single | Nesting::Group)
    }

    /// Whether the blocks may differ in type, in which case they form a tuple or an object.
    fn is_mixed(&self) -> bool {
        self.repeats.is_some() && self.block.ty.has_dynamic()
    }

    fn around(&self, element: Type) -> Type {
        match self.nesting {
            Nesting::Single | Nesting::Group => element,
            Nesting::List | Nesting::Map if self.is_mixed() => Type::Dynamic,
            Nesting::List => Type::list(element),
            Nesting::Set => Type::set(element),
            Nesting::Map => Type::map(element),
        }
    }

    /// Combines the objects of nested blocks into one value. Only a map uses their labels.
    fn gather(&self, mut objects: Vec<(Text, Value)>) -> sluice_engine_value::Result<Value> {
        let ty = &self.block.ty;
        let unlabelled = |objects: Vec<(Text, Value)>| {
            Vec::from_iter(objects.into_iter().map(|(_, object)| object))
        };
        match self.nesting {
            Nesting::Single => {
                Ok(objects.pop().map_or(Value::null(ty.clone()), |(_, object)| object))
            }
            Nesting::Group => {
                Ok(objects.pop().map_or_else(|| self.block.empty(), |(_, object)| object))
            }
            Nesting::List if self.is_mixed() => Ok(Value::tuple(unlabelled(objects))),
            Nesting::Map if self.is_mixed() => Ok(Value::object(objects)),
            Nesting::List => Value::list(unlabelled(objects), ty),
            Nesting::Set => Value::set(unlabelled(objects), ty),
            Nesting::Map => Value::map(objects, ty),
        }
    }

    fn absent(&self) -> Value {
        self.gather(Vec::new()).expect("no elements cannot differ in type")
    }

    /// Returns `value` with `change` applied to each of its objects.
    fn each(&self, value: &Value, change: impl Fn(&BlockSchema, &Value) -> Value) -> Value {
        if self.is_single() {
            change(&self.block, value)
        } else {
            value.rebuilt(|_, object| change(&self.block, object))
        }
    }
}

impl BlockSchema {
    pub fn new(fields: impl IntoIterator<Item = Field>) -> Self {
        let mut fields = Vec::from_iter(fields);
        fields.sort_by(|a, b| a.name.cmp(&b.name));
        fields.dedup_by(|a, b| a.name == b.name);
        let is_sensitive = |field: &Field| {
            field.is_sensitive
                || field.nested.as_ref().is_some_and(|nested| nested.block.has_sensitive)
        };
        Self {
            ty: Type::object(fields.iter().map(|field| (field.name.clone(), field.ty.clone()))),
            has_sensitive: fields.iter().any(is_sensitive),
            is_legacy: fields.iter().all(Field::could_be_legacy),
            fields,
        }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields
            .binary_search_by(|field| (*field.name).cmp(name))
            .ok()
            .map(|at| &self.fields[at])
    }

    /// The fields that `path` goes through, the outermost first.
    fn along<'a>(&'a self, path: &'a [PathStep]) -> impl Iterator<Item = &'a Field> {
        let names = path.iter().filter_map(|step| match step {
            PathStep::Attribute(name) => Some(name),
            PathStep::Index(_) => None,
        });
        names.scan(Some(self), |block, name| {
            let field = (*block)?.field(name)?;
            *block = field.nested.as_ref().map(|nested| &nested.block);
            Some(field)
        })
    }

    pub fn is_legacy(&self) -> bool {
        self.is_legacy
    }

    pub fn is_write_only(&self, path: &[PathStep]) -> bool {
        self.along(path).any(|field| field.is_write_only)
    }

    pub fn null(&self) -> Value {
        Value::null(self.ty.clone())
    }

    /// The value of an empty body.
    pub fn empty(&self) -> Value {
        self.object(|_, field| field.absent())
    }

    fn object(&self, mut value: impl FnMut(usize, &Field) -> Value) -> Value {
        let fields = self.fields.iter().enumerate();
        Value::object(fields.map(|(at, field)| (field.name.clone(), value(at, field))))
    }

    /// Returns `object` with `change` applied to each field. A null or unknown object stays as it
    /// is.
    fn each(&self, object: &Value, change: impl Fn(&Field, &Value) -> Value) -> Value {
        object.rebuilt(|at, value| change(&self.fields[at], value))
    }
}

/// The value of the field at index `at` of an object that may be null or unknown.
fn member(object: &Value, at: usize, field: &Field) -> Value {
    match object.entries().get(at) {
        Some((_, value)) => value.clone(),
        None if object.is_known() => Value::null(field.ty.clone()),
        None => Value::unknown(field.ty.clone()),
    }
}

/// Whether two values are identical, apart from the refinements of their unknowns.
fn is_same(a: &Value, b: &Value) -> bool {
    a == b || a.with_unknowns_as(Value::unknown) == b.with_unknowns_as(Value::unknown)
}
