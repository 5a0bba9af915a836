//! Resource addresses as text, the way that plans, states and logs write them.

use std::collections::BTreeSet;

/// One dot-separated part of an address, such as `db["a.b"]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressStep<'a> {
    pub name: &'a str,
    /// The instance key with its brackets, or empty.
    pub key: &'a str,
}

impl<'a> AddressStep<'a> {
    fn of(text: &'a str) -> Self {
        let (name, key) = text.split_at(text.find('[').unwrap_or(text.len()));
        Self { name, key }
    }
}

/// Splits an address into its steps. Names and keys are not validated.
pub fn steps(address: &str) -> impl Iterator<Item = AddressStep<'_>> {
    let mut rest = Some(address);
    std::iter::from_fn(move || {
        let (step, after) = first_step(rest?);
        rest = after;
        Some(step)
    })
}

/// The first step of `text`, and what follows its dot, if it has one.
fn first_step(text: &str) -> (AddressStep<'_>, Option<&str>) {
    let mut at = 0;
    while let Some(found) = text[at..].find(['.', '"']) {
        at += found;
        if text[at..].starts_with('.') {
            return (AddressStep::of(&text[..at]), Some(&text[at + 1..]));
        }
        let Some(rest) = after_closing_quote(&text[at + 1..]) else { break };
        at = text.len() - rest.len();
    }
    (AddressStep::of(text), None)
}

/// What follows a quoted string. `text` starts just after the opening quote.
fn after_closing_quote(text: &str) -> Option<&str> {
    let mut is_escaped = false;
    let is_closing = |c| {
        let was_escaped = is_escaped;
        is_escaped = c == '\\' && !was_escaped;
        c == '"' && !was_escaped
    };
    text.split_once(is_closing).map(|(_, rest)| rest)
}

/// Splits `module.NAME[KEY].REST` into the module call and `REST`.
fn first_module(text: &str) -> Option<(AddressStep<'_>, &str)> {
    let (call, rest) = first_step(text.strip_prefix("module.")?);
    Some((call, rest?))
}

/// A resource's or a provider's address without the module calls that it starts with.
pub fn without_modules(mut address: &str) -> &str {
    while let Some((_, rest)) = first_module(address) {
        address = rest;
    }
    address
}

/// What follows the resource address that `line` starts with. `None` unless the address is
/// well-formed, so that no other text can pass for one.
pub fn after_address(line: &str) -> Option<&str> {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut rest = line;
    let mut names = 0;
    loop {
        rest = rest.strip_prefix(|c: char| c.is_alphabetic() || c == '_')?;
        rest = rest.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_' || c == '-');
        names += 1;
        if let Some(key) = rest.strip_prefix("[\"") {
            rest = after_closing_quote(key)?.strip_prefix(']')?;
        } else if let Some(index) = rest.strip_prefix('[') {
            rest = index.trim_start_matches(is_digit).strip_prefix(']')?;
        }
        match rest.strip_prefix('.') {
            // Terraform 0.11 sometimes writes an index as `x.y.0`.
            Some(index) if names > 1 && index.starts_with(is_digit) => {
                return Some(index.trim_start_matches(is_digit));
            }
            Some(next) => rest = next,
            None => return (names > 1).then_some(rest),
        }
    }
}

/// The address of the instance of `resource` that has `key`, which is a JSON number or string.
pub fn with_key(resource: &str, key: Option<&serde_json::Value>) -> String {
    key.map_or_else(|| resource.to_owned(), |key| format!("{resource}[{key}]"))
}

/// The parts of an instance's address, such as `module.db["a.b"].aws_db_instance.main[0]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address<'a> {
    pub whole: &'a str,
    /// The address without the instance's key.
    pub block: &'a str,
    /// The address without the module calls.
    pub local: &'a str,
    /// The instance's key with its brackets, or empty.
    pub key: &'a str,
    /// The resource type, or `data`.
    pub kind: &'a str,
}

impl<'a> Address<'a> {
    pub fn of(whole: &'a str) -> Self {
        let local = without_modules(whole);
        let key = AddressStep::of(local).key;
        let kind = local.split_once('.').map_or(local, |(kind, _)| kind);
        Self { whole, block: &whole[..whole.len() - key.len()], local, key, kind }
    }

    /// The module calls that the address starts with, each with its dot.
    pub fn modules(&self) -> &'a str {
        &self.whole[..self.whole.len() - self.local.len()]
    }

    pub fn index(&self) -> Option<usize> {
        self.key.strip_prefix('[')?.strip_suffix(']')?.parse().ok()
    }

    /// The whole address, and each block and module that contains it, as a command could name them.
    pub fn containers(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let mut containers = vec![self.whole, self.block];
        let mut rest = self.whole;
        while let Some((call, inner)) = first_module(rest) {
            let end = self.whole.len() - inner.len() - ".".len();
            containers.extend([&self.whole[..end - call.key.len()], &self.whole[..end]]);
            rest = inner;
        }
        containers.into_iter()
    }

    /// Each form in which a reference can name this instance. A plan's `relevant_attributes` leaves
    /// out any key that the reference computes or covers with `[*]`.
    pub fn reference_forms(&self) -> BTreeSet<String> {
        const MAX_FORMS: usize = 256;
        let mut forms = vec![String::new()];
        for (at, AddressStep { name, key }) in steps(self.whole).enumerate() {
            let dot = if at == 0 { "" } else { "." };
            let keys = std::iter::once("").chain((!key.is_empty()).then_some(key));
            let longer =
                keys.flat_map(|key| forms.iter().map(move |form| [form, dot, name, key].concat()));
            forms = longer.take(MAX_FORMS).collect();
        }
        forms.into_iter().chain([self.whole, self.block].map(str::to_owned)).collect()
    }

    /// Each form that a `protect` pattern is matched against: the instance's containers, as seen
    /// from each module on its path, with keys and without.
    pub fn protect_forms(&self) -> Vec<String> {
        let inner = |view: &&'a str| Some(first_module(view)?.1);
        let views = Vec::from_iter(std::iter::successors(Some(self.whole), inner));
        let mut forms = Vec::new();
        let mut keyless = String::new();
        for view in views.into_iter().rev() {
            keyless = match first_module(view) {
                Some((call, _)) => format!("module.{}.{keyless}", call.name),
                None => Self::of(view).block.to_owned(),
            };
            let containers = Self::of(view).containers().chain(Address::of(&keyless).containers());
            forms.extend(containers.map(str::to_owned));
        }
        forms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_is_matched_with_and_without_its_callers_and_its_keys() {
        let protect_forms =
            Address::of(r#"module.app[0].module.ledger["a.b"].db.main[1]"#).protect_forms();
        for form in [
            "module.ledger",
            "module.ledger.db.main",
            "module.app.module.ledger.db.main",
            "db.main",
            "db.main[1]",
        ] {
            assert!(protect_forms.iter().any(|known| known == form), "{form}");
        }
    }

    #[test]
    fn a_reference_may_leave_out_any_key() {
        let forms = Address::of(r#"module.a["x.y"].db.main[1]"#).reference_forms();
        assert_eq!(
            Vec::from_iter(forms),
            [
                "module.a.db.main",
                "module.a.db.main[1]",
                r#"module.a["x.y"].db.main"#,
                r#"module.a["x.y"].db.main[1]"#,
            ]
        );
        let deep = format!("{}db.main", "module.a[0].".repeat(60));
        assert!(Address::of(&deep).reference_forms().contains(&deep.replace("[0]", "")));
    }

    #[test]
    fn a_key_may_hold_dots_brackets_and_quotes() {
        let address = Address::of(r#"module.a["x.\"["].module.b.db.main["y[0]"]"#);
        assert_eq!(
            (address.kind, address.local, address.key),
            ("db", r#"db.main["y[0]"]"#, r#"["y[0]"]"#)
        );
        assert_eq!(
            Vec::from_iter(address.containers().skip(1)),
            [
                r#"module.a["x.\"["].module.b.db.main"#,
                "module.a",
                r#"module.a["x.\"["]"#,
                r#"module.a["x.\"["].module.b"#,
                r#"module.a["x.\"["].module.b"#,
            ]
        );
        assert_eq!((address.index(), Address::of("db.main[12]").index()), (None, Some(12)));
    }

    #[test]
    fn steps_end_at_the_dots_outside_keys() {
        let steps = steps(r#"module.a["x.\\"].db.main[0]"#).map(|step| (step.name, step.key));
        assert_eq!(
            Vec::from_iter(steps),
            [("module", ""), ("a", r#"["x.\\"]"#), ("db", ""), ("main", "[0]")]
        );
    }
}
