//! The `encryption` block, and `TF_ENCRYPTION`.

use std::collections::BTreeMap;
use std::sync::Arc;

use sluice_engine_eval::Diagnostics;
use sluice_engine_syntax::{Body, Diagnostic, Expr, ExprKind, Span};
use sluice_engine_value::{Text, Type, Value};
use tokio::runtime::Handle;

use super::keys::KeyProvider;
use super::{Cipher, Method};
use crate::BlockSettings;

type ConfigResult<T> = Result<T, Diagnostics>;

#[derive(Clone, Default)]
pub struct Encryption {
    pub state: Cipher,
    pub plan: Cipher,
    remote_default: Cipher,
    /// The ciphers by the address of a `terraform_remote_state`, without its type.
    remote: BTreeMap<Text, Cipher>,
}

struct EncryptionReader<'a> {
    /// Each block by its kind and labels, with later blocks of the same name merged in.
    blocks: BTreeMap<Vec<Text>, Body>,
    keys: BTreeMap<Vec<Text>, Arc<KeyProvider>>,
    /// The key providers whose chain is being read.
    chained: Vec<Vec<Text>>,
    evaluate: &'a dyn Fn(&Expr) -> ConfigResult<Value>,
    runtime: &'a Handle,
}

fn labels(kind: &str) -> Option<usize> {
    match kind {
        "key_provider" | "method" => Some(2),
        "remote_state_data_source" => Some(1),
        "state" | "plan" | "remote_state_data_sources" | "default" => Some(0),
        _ => None,
    }
}

fn invalid(span: Span, detail: impl Into<String>) -> Diagnostics {
    Diagnostic::error("Invalid encryption", detail).at(span).into()
}

/// Removes from `body` an argument that names another block, and returns that name. JSON may wrap
/// it in `${}`.
fn take_name(body: &mut Body, argument: &str) -> ConfigResult<(Vec<Text>, Span)> {
    let index = body.attributes.iter().position(|attribute| &*attribute.name == argument);
    let index = index.ok_or_else(|| invalid(body.span, format!("{argument} must be set.")))?;
    let written = body.attributes.remove(index).value;
    let mut expr = &*written;
    while let ExprKind::JsonString(_, inner) | ExprKind::Wrapped(inner) = &expr.kind {
        expr = inner;
    }
    let expr = if expr.as_text().is_some() { written.unquoted() } else { expr.clone() };
    let name = match &expr.kind {
        ExprKind::Reference(root, steps) => [Some(root)]
            .into_iter()
            .chain(steps.iter().map(|step| step.attribute()))
            .map(Option::<&Text>::cloned)
            .collect(),
        _ => None,
    };
    let detail =
        format!("The embedded engine needs {argument} to name a block, with nothing to compute.");
    let refusal = Diagnostic::error("Unsupported encryption", detail).at(written.span).refusing();
    Ok((name.ok_or(refusal)?, written.span))
}

impl Encryption {
    /// Reads the bodies of `encryption` blocks. A later body overrides an earlier one.
    pub fn read(
        bodies: &[&Body],
        evaluate: &dyn Fn(&Expr) -> ConfigResult<Value>,
        runtime: &Handle,
    ) -> ConfigResult<Self> {
        let mut reader = EncryptionReader {
            blocks: BTreeMap::new(),
            keys: BTreeMap::new(),
            chained: Vec::new(),
            evaluate,
            runtime,
        };
        bodies.iter().try_for_each(|body| reader.merge(body))?;
        let mut all = Self::default();
        for (name, body) in reader.blocks.clone() {
            match &*name[0] {
                "state" => all.state = reader.cipher(body)?,
                "plan" => all.plan = reader.cipher(body)?,
                "default" => all.remote_default = reader.cipher(body)?,
                "remote_state_data_source" => {
                    _ = all.remote.insert(name[1].clone(), reader.cipher(body)?)
                }
                _ => {}
            }
        }
        Ok(all)
    }

    pub fn remote(&self, name: &str) -> Cipher {
        self.remote.get(name).unwrap_or(&self.remote_default).clone()
    }
}

impl EncryptionReader<'_> {
    fn merge(&mut self, body: &Body) -> ConfigResult<()> {
        let mut errors = Vec::new();
        let body = body.with_blocks(labels, &mut errors);
        if let Some(unexpected) = body.attributes.first() {
            errors.extend(invalid(
                unexpected.name.span,
                format!("{} is not expected here.", unexpected.name),
            ));
        }
        for block in &body.blocks {
            if labels(&block.kind) != Some(block.labels.len()) {
                return Err(invalid(
                    block.header(),
                    format!("{} is not expected here, or not with these labels.", block.kind),
                ));
            }
            if &*block.kind == "remote_state_data_sources" {
                self.merge(&block.body)?;
                continue;
            }
            let name = [&block.kind].into_iter().chain(&block.labels).map(|name| name.text.clone());
            let own = self.blocks.entry(name.collect()).or_default();
            let new = &block.body;
            own.attributes.retain(|attribute| new.get(&attribute.name).is_none());
            own.blocks.retain(|inner| new.blocks_of(&inner.kind).next().is_none());
            own.attributes.extend_from_slice(&new.attributes);
            own.blocks.extend_from_slice(&new.blocks);
            own.span = block.header();
        }
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    fn find(&self, kind: &str, (name, span): &(Vec<Text>, Span)) -> ConfigResult<Body> {
        let body = self.blocks.get(name).filter(|_| &*name[0] == kind).cloned();
        body.ok_or_else(|| invalid(*span, format!("There is no {kind} block {}.", name.join("."))))
    }

    fn cipher(&mut self, body: Body) -> ConfigResult<Cipher> {
        let mut errors = Vec::new();
        let mut body = body.with_blocks(|kind| (kind == "fallback").then_some(0), &mut errors);
        let name = take_name(&mut body, "method")?;
        let span = body.span;
        let mut methods = vec![self.method(&name)?];
        for fallback in
            Vec::from_iter(body.blocks.extract_if(.., |block| &*block.kind == "fallback"))
        {
            methods.extend(self.cipher((*fallback.body).clone())?.0);
        }
        let mut rest = BlockSettings::read(&body, self.evaluate)?;
        if rest.flag("enforced", &[])?
            && methods.iter().any(|method| matches!(method, Method::Plain))
        {
            return Err(invalid(span, "With enforced, no method may be \"unencrypted\"."));
        }
        errors.extend(rest.finish().err());
        if errors.is_empty() { Ok(Cipher(methods)) } else { Err(errors) }
    }

    fn method(&mut self, name: &(Vec<Text>, Span)) -> ConfigResult<Method> {
        let mut body = self.find("method", name)?;
        match &*name.0[1] {
            "unencrypted" => return Ok(Method::Plain),
            "aes_gcm" => {}
            other => {
                let detail =
                    format!("The embedded engine has aes_gcm and unencrypted, and not {other}.");
                return Err(Diagnostic::error("Unsupported method", detail)
                    .at(body.span)
                    .refusing()
                    .into());
            }
        }
        let keys = self.keys(&take_name(&mut body, "keys")?)?;
        let mut rest = BlockSettings::read(&body, self.evaluate)?;
        let aad = rest.take("aad", &Type::list(Type::Number))?;
        let byte = |element: &Value| u8::try_from(element.as_number()?.to_i64()?).ok();
        let aad: Option<_> = aad.iter().flat_map(Value::parts).map(byte).collect();
        let aad = aad.ok_or_else(|| rest.invalid("aad must be a list of bytes."))?;
        rest.finish()?;
        Ok(Method::AesGcm { keys, aad })
    }

    fn keys(&mut self, name: &(Vec<Text>, Span)) -> ConfigResult<Arc<KeyProvider>> {
        if let Some(keys) = self.keys.get(&name.0) {
            return Ok(keys.clone());
        }
        let mut body = self.find("key_provider", name)?;
        if self.chained.contains(&name.0) {
            return Err(invalid(name.1, "The chain of key providers leads in a circle."));
        }
        self.chained.push(name.0.clone());
        let chain =
            body.get("chain").is_some().then(|| take_name(&mut body, "chain")).transpose()?;
        let chain = chain.map(|name| self.keys(&name)).transpose()?;
        self.chained.pop();
        let settings = BlockSettings::read(&body, self.evaluate)?;
        let keys = KeyProvider::new(&name.0[1], &name.0[2], settings, chain, self.runtime)?;
        Ok(self.keys.entry(name.0.clone()).or_insert(keys.into()).clone())
    }
}
