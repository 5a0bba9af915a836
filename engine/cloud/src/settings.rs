//! The arguments of a backend or a key provider. Each is removed as it is read, so any that are
//! left at the end are unsupported.

use std::collections::BTreeMap;

use sluice_engine_eval::Diagnostics;
use sluice_engine_syntax::{Body, Diagnostic, Expr, Span};
use sluice_engine_value::convert::convert;
use sluice_engine_value::{Text, Type, Value};

use crate::Result;

#[derive(Clone, Default)]
pub struct BlockSettings {
    values: BTreeMap<Text, (Value, Option<Span>)>,
    /// The position of the block.
    pub span: Option<Span>,
}

fn at(error: Diagnostic, span: Option<Span>) -> Diagnostic {
    match span {
        Some(span) => error.at(span),
        None => error,
    }
}

impl BlockSettings {
    /// Evaluates the arguments of `body`. A nested block counts as an object.
    pub fn read(
        body: &Body,
        evaluate: &dyn Fn(&Expr) -> std::result::Result<Value, Diagnostics>,
    ) -> std::result::Result<Self, Diagnostics> {
        let mut settings = Self { span: Some(body.span), ..Self::default() };
        for argument in &body.attributes {
            let value = evaluate(&argument.value)?;
            if !value.is_wholly_known() {
                let detail =
                    "It may use only variables that have a value, and locals made of them.";
                return Err(Diagnostic::error("Value not known", detail)
                    .at(argument.value.span)
                    .into());
            }
            settings.set(argument.name.text.clone(), &value, Some(argument.name.span));
        }
        for block in &body.blocks {
            let object = Self::read(&block.body, evaluate)?.to_object();
            settings.set(block.kind.text.clone(), &object, Some(block.kind.span));
        }
        Ok(settings)
    }

    pub fn of(object: &Value, span: Option<Span>) -> Self {
        let mut settings = Self { span, ..Self::default() };
        for (name, value) in object.entries().iter() {
            settings.set(name.clone(), value, span);
        }
        settings
    }

    pub fn to_object(&self) -> Value {
        Value::object(self.values.iter().map(|(name, setting)| (name.clone(), setting.0.clone())))
    }

    pub fn set(&mut self, name: Text, value: &Value, span: Option<Span>) {
        if value.is_null() {
            self.values.remove(&name)
        } else {
            self.values.insert(name, (value.unmarked_deep(), span))
        };
    }

    pub fn extend(&mut self, other: Self) {
        self.values.extend(other.values);
    }

    /// Points `error` at the block that holds these settings.
    pub fn locate(&self, error: Diagnostic) -> Diagnostic {
        at(error, self.span)
    }

    pub fn invalid(&self, detail: impl Into<String>) -> Diagnostic {
        self.locate(Diagnostic::error("Invalid setting", detail))
    }

    /// The error for something that OpenTofu can do, and this engine cannot.
    pub fn unsupported(&self, what: &str) -> Diagnostic {
        let detail =
            format!("The embedded engine does not support {what}. Use OpenTofu for this project.");
        self.locate(Diagnostic::error("Unsupported setting", detail).refusing())
    }

    /// Refuses if one of these environment variables is set.
    pub fn refuse_variables(&self, names: &[&str]) -> Result<()> {
        let set = names.iter().find(|name| crate::variable(name).is_some());
        set.map_or(Ok(()), |name| Err(self.unsupported(name)))
    }

    pub fn take(&mut self, name: &str, ty: &Type) -> Result<Option<Value>> {
        let Some((value, span)) = self.values.remove(name) else { return Ok(None) };
        let detail = format!("{name} must be {}.", ty.with_article());
        convert(&value, ty)
            .map(Some)
            .map_err(|_| at(Diagnostic::error("Invalid setting", detail), span))
    }

    /// Takes the setting `name`, or else the first of the environment `variables` that is set.
    /// Empty text counts as unset.
    pub fn text(&mut self, name: &str, variables: &[&str]) -> Result<Option<String>> {
        let own =
            self.take(name, &Type::String)?.and_then(|value| value.as_str().map(str::to_owned));
        let inherited = variables.iter().filter_map(|name| std::env::var(name).ok());
        Ok(own.into_iter().chain(inherited).find(|text| !text.is_empty()))
    }

    pub fn required(&mut self, name: &str, variables: &[&str]) -> Result<String> {
        self.text(name, variables)?.ok_or_else(|| self.invalid(format!("{name} must be set.")))
    }

    pub fn flag(&mut self, name: &str, variables: &[&str]) -> Result<bool> {
        Ok(self.flag_if_set(name, variables)?.unwrap_or(false))
    }

    pub fn flag_if_set(&mut self, name: &str, variables: &[&str]) -> Result<Option<bool>> {
        match self.text(name, variables)?.as_deref() {
            None => Ok(None),
            Some("false" | "False" | "FALSE" | "0") => Ok(Some(false)),
            Some("true" | "True" | "TRUE" | "1") => Ok(Some(true)),
            Some(_) => Err(self.invalid(format!("{name} must be true or false."))),
        }
    }

    pub fn number(&mut self, name: &str, variables: &[&str]) -> Result<Option<u32>> {
        let number = self.text(name, variables)?.map(|text| text.parse()).transpose();
        number.map_err(|_| self.invalid(format!("{name} must be a whole number.")))
    }

    /// Takes a setting that is either the path of a file or the text itself.
    pub fn file_or_text(&mut self, name: &str, variables: &[&str]) -> Result<Option<String>> {
        let Some(given) = self.text(name, variables)? else { return Ok(None) };
        let path = crate::in_home(&given);
        if !path.exists() {
            return Ok(Some(given));
        }
        let text = std::fs::read_to_string(path);
        text.map(Some).map_err(|why| self.invalid(format!("The file of {name}: {why}.")))
    }

    pub fn texts(&mut self, name: &str) -> Result<Vec<String>> {
        let list = self.take(name, &Type::list(Type::String))?;
        Ok(list
            .iter()
            .flat_map(Value::parts)
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect())
    }

    pub fn map(&mut self, name: &str) -> Result<Vec<(String, String)>> {
        let map = self.take(name, &Type::map(Type::String))?;
        let entries = map.iter().flat_map(Value::entries);
        Ok(entries
            .filter_map(|(key, value)| Some((key.to_string(), value.as_str()?.to_owned())))
            .collect())
    }

    pub fn nested(&mut self, name: &str) -> Result<Self> {
        match self.values.remove(name) {
            Some((value, span)) if value.ty().is_mapping() => Ok(Self::of(&value, span)),
            // OpenTofu records some blocks as a list of at most one.
            Some((list, span)) if list.ty().is_sequence() && list.items().len() <= 1 => {
                Ok(list.items().first().map(|only| Self::of(only, span)).unwrap_or_default())
            }
            Some(_) => Err(self.invalid(format!("{name} must be an object."))),
            None => Ok(Self { span: self.span, ..Self::default() }),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn ignore(&mut self, names: &[&str]) {
        self.values.retain(|name, _| !names.contains(&&**name));
    }

    pub fn finish(self) -> Result<()> {
        let Some((name, (_, span))) = self.values.first_key_value() else { return Ok(()) };
        let detail = format!(
            "The embedded engine has no setting {name:?} here. If OpenTofu has, use that for \
             this project."
        );
        Err(at(Diagnostic::error("Unsupported setting", detail).refusing(), span.or(self.span)))
    }
}
