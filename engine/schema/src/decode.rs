//! From a body to a value, with its `dynamic` blocks expanded.

use std::borrow::Cow;
use std::collections::HashSet;

use sluice_eval::{Diagnostics, Scope, evaluate_with};
use sluice_syntax::{self as syntax, Body, Diagnostic, Expr, Span, did_you_mean};
use sluice_value::convert::convert;
use sluice_value::{Marks, Step, Text, Type, Value, limits};

use crate::{Block, Field, Nested, Nesting};

impl Block {
    pub fn decode(&self, body: &Body, scope: &dyn Scope) -> Result<Value, Diagnostics> {
        let mut decoder =
            Decoder { scope, root: self, bound: Vec::new(), marks: Marks::NONE, errors: vec![] };
        let value = decoder.object(self, body, false);
        if decoder.errors.is_empty() { Ok(value) } else { Err(decoder.errors) }
    }

    /// Each call and each free reference in `body`.
    pub fn visit_uses(&self, body: &Body, visit: &mut dyn FnMut(&Expr)) {
        self.visit_within(self, body, &mut Vec::new(), visit);
    }

    fn visit_within(
        &self,
        root: &Self,
        body: &Body,
        bound: &mut Vec<Text>,
        visit: &mut dyn FnMut(&Expr),
    ) {
        let body = self.unfolded(body, &mut Vec::new());
        body.attributes.iter().for_each(|it| it.value.visit_uses(bound, &mut |used| visit(used)));
        for written in body.blocks.iter().map(Written::of) {
            let outer = bound.len();
            if let Some(dynamic) = &written.dynamic {
                dynamic.for_each.visit_uses(bound, &mut |used| visit(used));
                bound.push(dynamic.iterator.clone());
                dynamic.labels.iter().for_each(|it| it.visit_uses(bound, &mut |used| visit(used)));
            }
            if let Some(nested) = self.field(&written.kind).and_then(|it| it.as_blocks(root)) {
                nested.block.visit_within(root, &written.body, bound, visit);
            }
            bound.truncate(outer);
        }
    }

    /// Where `path` is written in `body`, as nearly as can be told without evaluating.
    pub fn locate(body: &Body, path: &[Step]) -> Option<Span> {
        let (Step::Attribute(name), rest) = path.split_first()? else { return None };
        let index = rest.first().and_then(|it| it.key().as_number()?.to_i64());
        let rest = &rest[usize::from(matches!(rest.first(), Some(Step::Index(_))))..];
        body.expr(name).map(|it| it.span).or_else(|| {
            let block = body.blocks_of(name).nth(index.unwrap_or(0).try_into().ok()?)?;
            Self::locate(&block.body, rest).or(Some(block.header()))
        })
    }

    /// With JSON's blocks told from its arguments.
    fn unfolded<'b>(&self, body: &'b Body, errors: &mut Diagnostics) -> Cow<'b, Body> {
        if !body.attributes.iter().any(|it| it.is_json) {
            return Cow::Borrowed(body);
        }
        let labels = |name: &str| match self.field(name) {
            Some(field) => field.blocks().map(|it| usize::from(it.nesting == Nesting::Map)),
            None => (name == "dynamic").then_some(1),
        };
        let body = body.with_blocks(labels, errors);
        errors.extend(body.repeated_attributes());
        Cow::Owned(body)
    }

    /// Whether the old SDK could have made it.
    fn could_be_legacy(&self) -> bool {
        self.fields.iter().all(|field| match (&field.nested, &field.ty) {
            (Some(nested), _) => nested.repeats.is_some() && nested.block.could_be_legacy(),
            (_, Type::Object(_) | Type::Tuple(_)) => false,
            (_, Type::Map(element)) if matches!(**element, Type::Object(_)) => false,
            (_, ty) => ty.element().and_then(Type::element).is_none_or(Type::is_primitive),
        })
    }
}

impl Field {
    /// The old SDK's lists and sets of objects may be written as blocks too.
    fn as_blocks(&self, root: &Block) -> Option<Cow<'_, Nested>> {
        let (nesting, element) = match (self.blocks(), &self.ty) {
            (Some(nested), _) => return Some(Cow::Borrowed(nested)),
            (_, Type::List(element)) => (Nesting::List, element),
            (_, Type::Set(element)) => (Nesting::Set, element),
            _ => return None,
        };
        let Type::Object(object) = &**element else { return None };
        let fields = object.attributes.iter().map(|(name, ty)| Self::optional(name, ty.clone()));
        root.could_be_legacy().then(|| {
            Cow::Owned(Nested { nesting, block: Block::new(fields), repeats: Some(0..=usize::MAX) })
        })
    }
}

/// A nested block, or a `dynamic` block as the one that it makes.
struct Written {
    kind: syntax::Name,
    labels: Vec<Text>,
    body: std::sync::Arc<Body>,
    dynamic: Option<Dynamic>,
}

struct Dynamic {
    for_each: std::sync::Arc<Expr>,
    iterator: Text,
    labels: Option<std::sync::Arc<Expr>>,
}

impl Written {
    fn of(block: &syntax::Block) -> Self {
        let dynamic = || {
            let [kind] = &block.labels[..] else { return None };
            let own = block.body.with_blocks(|it| (it == "content").then_some(0), &mut Vec::new());
            let iterator =
                own.expr("iterator").map_or(Some(kind.text.clone()), |it| it.keyword())?;
            let (for_each, labels) = (own.expr("for_each")?.clone(), own.expr("labels").cloned());
            let body = own.blocks_of("content").next()?.body.clone();
            let dynamic = Some(Dynamic { for_each, iterator, labels });
            Some(Self { kind: kind.clone(), labels: Vec::new(), body, dynamic })
        };
        (&*block.kind == "dynamic").then(dynamic).flatten().unwrap_or_else(|| Self {
            kind: block.kind.clone(),
            labels: block.labels.iter().map(|it| it.text.clone()).collect(),
            body: block.body.clone(),
            dynamic: None,
        })
    }
}

struct Decoder<'a> {
    scope: &'a dyn Scope,
    root: &'a Block,
    /// The iterators of the `dynamic` blocks around.
    bound: Vec<(Text, Value)>,
    /// Those of the collection that the block was made from.
    marks: Marks,
    errors: Diagnostics,
}

/// The blocks of one kind in one body.
#[derive(Default)]
struct Made {
    objects: Vec<(Text, Value)>,
    weight: usize,
    is_open: bool,
}

impl Decoder<'_> {
    fn error(&mut self, summary: &str, span: Span, detail: impl Into<String>) {
        self.errors.push(Diagnostic::error(summary, detail).at(span));
    }

    fn evaluate(&mut self, expr: &Expr) -> Value {
        evaluate_with(expr, self.scope, &self.bound).unwrap_or_else(|errors| {
            self.errors.extend(errors);
            Value::dynamic()
        })
    }

    /// `is_unknown` within a `dynamic` block whose collection is.
    fn object(&mut self, block: &Block, body: &Body, is_unknown: bool) -> Value {
        let body = block.unfolded(body, &mut self.errors);
        let written: Vec<_> = body.blocks.iter().map(Written::of).collect();
        self.reject_strangers(block, &body, &written);
        block.object(|_, field| {
            let mut blocks = written.iter().filter(|it| *it.kind == *field.name).peekable();
            let is_blocks = field.blocks().is_some() || blocks.peek().is_some();
            match (body.expr(&field.name), is_blocks.then(|| field.as_blocks(self.root)).flatten())
            {
                (_, Some(nested)) => self.blocks(field, &nested, blocks, body.span, is_unknown),
                (Some(_), _) if is_unknown => Value::unknown(field.ty.clone()),
                (Some(expr), _) => self.argument(field, expr),
                (None, _) => {
                    if field.is_required {
                        let detail = format!("The argument {:?} is required here.", field.name);
                        self.error("Missing required argument", body.span, detail);
                    }
                    field.absent()
                }
            }
        })
    }

    fn reject_strangers(&mut self, block: &Block, body: &Body, written: &[Written]) {
        let hint = |name: &str, if_known: &str| match block.field(name) {
            Some(_) => if_known.to_owned(),
            None => did_you_mean(name, block.fields.iter().map(|it| &it.name)),
        };
        for name in body.attributes.iter().map(|it| &it.name) {
            if block.field(name).is_none_or(|field| field.blocks().is_some()) {
                let hint = hint(name, " It is a block: leave out the \"=\".");
                let detail =
                    format!("An argument named {:?} is not expected here.{hint}", name.text);
                self.error("Unsupported argument", name.span, detail);
            }
        }
        for kind in written.iter().map(|it| &it.kind) {
            let nested = block.field(kind).and_then(|field| field.as_blocks(self.root));
            if nested.is_none() || body.get(kind).is_some() {
                let hint = hint(kind, " It is an argument: write \"=\" after it.");
                let detail = format!("A block of type {:?} is not expected here.{hint}", kind.text);
                self.error("Unsupported block type", kind.span, detail);
            }
        }
    }

    fn argument(&mut self, field: &Field, expr: &Expr) -> Value {
        let value = self.evaluate(expr).marked(self.marks);
        convert(&value, &field.constraint()).unwrap_or_else(|why| {
            let why = why.within(&field.name);
            self.errors
                .push(Diagnostic::caused("Incorrect attribute value type", &why).at(expr.span));
            Value::unknown(field.ty.clone())
        })
    }

    fn blocks<'w>(
        &mut self,
        field: &Field,
        nested: &Nested,
        written: impl Iterator<Item = &'w Written>,
        mut span: Span,
        is_unknown: bool,
    ) -> Value {
        let mut made = Made::default();
        for one in written {
            span = one.kind.span;
            match &one.dynamic {
                Some(dynamic) if !is_unknown => self.expand(nested, one, dynamic, &mut made),
                _ => self.add(nested, one, one.labels.clone(), is_unknown, &mut made),
            }
        }
        let (unknown, count) = (Value::unknown(field.ty.clone()), made.objects.len());
        if made.is_open && !nested.is_single() {
            return unknown;
        }
        // An argument that is written as blocks is not set if they come to none.
        if count == 0 && field.blocks().is_none() {
            return field.absent();
        }
        let allowed = nested.repeats.clone().unwrap_or(0..=usize::MAX);
        let most = if nested.is_single() { 1 } else { *allowed.end() };
        if !(*allowed.start()..=most).contains(&count) {
            let limit = match count > most {
                true => format!("at most {most}"),
                false => format!("at least {}", allowed.start()),
            };
            let detail =
                format!("There must be {limit} of {:?}, and here are {count}.", field.name);
            self.error("Wrong number of blocks", span, detail);
        }
        let mut labels = HashSet::new();
        if nested.nesting == Nesting::Map && !made.objects.iter().all(|it| labels.insert(&it.0)) {
            self.error("Duplicate block", span, "Two of these blocks have the same label.");
        }
        nested.gather(made.objects).unwrap_or_else(|why| {
            self.errors.push(Diagnostic::caused("Inconsistent blocks", &why).at(span));
            unknown
        })
    }

    fn add(
        &mut self,
        nested: &Nested,
        written: &Written,
        mut labels: Vec<Text>,
        is_unknown: bool,
        made: &mut Made,
    ) {
        let wanted = usize::from(nested.nesting == Nesting::Map);
        if labels.len() != wanted && !is_unknown {
            let detail = format!("A {} block takes {}.", written.kind, ["none", "one"][wanted]);
            self.error("Wrong number of labels", written.kind.span, detail);
        }
        let object = self.object(&nested.block, &written.body, is_unknown).marked(self.marks);
        made.is_open |= is_unknown;
        made.weight += object.weight();
        made.objects.push((labels.pop().unwrap_or_default(), object));
    }

    fn expand(&mut self, nested: &Nested, written: &Written, dynamic: &Dynamic, made: &mut Made) {
        let (collection, span) = (self.evaluate(&dynamic.for_each), dynamic.for_each.span);
        if collection.is_null() || collection.ty().is_primitive() {
            let detail = "It must be a collection, and not null.";
            return self.error("Invalid dynamic for_each value", span, detail);
        }
        if !collection.is_known() {
            return self.add(nested, written, Vec::new(), true, made);
        }
        let (outer, before) = (self.marks, self.errors.len());
        self.marks = collection.marks();
        for (key, value) in collection.pairs() {
            let iterator = Value::object([("key".into(), key), ("value".into(), value.clone())]);
            self.bound.push((dynamic.iterator.clone(), iterator));
            let labels = dynamic.labels.as_ref().map_or(Vec::new(), |expr| self.labels(expr));
            self.add(nested, written, labels, false, made);
            self.bound.pop();
            if let Err(why) = limits::check_weight(made.weight) {
                self.errors.push(Diagnostic::caused("Value too large", &why).at(span));
            }
            if self.errors.len() > before {
                break;
            }
        }
        self.marks = outer;
    }

    fn labels(&mut self, expr: &Expr) -> Vec<Text> {
        let labels = convert(&self.evaluate(expr), &Type::list(Type::String)).ok();
        let labels = labels.filter(|it| it.deep_marks().is_empty() && it.is_known());
        let texts = labels.and_then(|it| it.parts().map(|it| it.as_text().cloned()).collect());
        texts.unwrap_or_else(|| {
            let detail = "They must be strings that are known, and not sensitive.";
            self.error("Invalid dynamic block labels", expr.span, detail);
            Vec::new()
        })
    }
}
