//! Reads into a resource's value, and remembers whether the way led through a sensitive mark.

use crate::value::Value;

#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// None if the provider's version has no such attribute, or Terraform 0.11 did not print it.
    value: Option<&'a Value>,
    is_marked: bool,
}

impl<'a> Field<'a> {
    pub fn new(value: &'a Value) -> Self {
        Self { value: None, is_marked: false }.child(Some(value))
    }

    fn child(self, value: Option<&'a Value>) -> Self {
        let is_marked = self.is_marked || value.is_some_and(Value::is_sensitive);
        Self { value: value.map(Value::unmarked), is_marked }
    }

    /// An attribute. Those of an unknown block are unknown, and those of a null one null.
    pub fn get(self, name: &str) -> Self {
        match self.value {
            Some(Value::Unknown | Value::Null) => self,
            value => self.child(value.and_then(|value| value.get(name))),
        }
    }

    /// The values at dotted paths, which are separated by spaces. Each item of a list counts.
    pub fn all(self, paths: &str) -> Vec<Self> {
        let step = |fields: Vec<Self>, name| {
            let mut found = Vec::new();
            for field in fields.into_iter().map(|field| field.get(name)) {
                match field.value {
                    Some(Value::List(items)) => {
                        found.extend(items.iter().map(|item| field.child(Some(item))));
                    }
                    _ => found.push(field),
                }
            }
            found
        };
        paths.split_whitespace().flat_map(|path| path.split('.').fold(vec![self], step)).collect()
    }

    /// A known value that is not blank, as Terraform 0.11 would print it.
    pub fn text(self) -> Option<&'a str> {
        match self.value? {
            Value::String(text) | Value::Number(text) if !text.is_empty() => Some(text),
            Value::Bool(flag) => Some(if *flag { "true" } else { "false" }),
            _ => None,
        }
    }

    pub fn is(self, word: &str) -> bool {
        self.text().is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    /// Whether the value is known to be unset or false.
    pub fn is_off(self) -> bool {
        self.value.is_none_or(Value::is_blank) || self.is("false")
    }

    pub fn is_absent(self) -> bool {
        self.value.is_none()
    }

    pub fn is_unknown(self) -> bool {
        self.value.is_some_and(Value::is_unknown)
    }

    /// Whether any part is sensitive. The masker alone would let a short value, like a port, through.
    pub fn is_sensitive(self) -> bool {
        self.is_marked || self.value.is_some_and(|value| value.any(&Value::is_sensitive))
    }
}
