//! Random resources of real providers, drawn from their schemas, and random edits of them.
//!
//! Attributes, nested blocks and `dynamic` blocks get known, unknown and sensitive values.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use libtest_mimic::Trial;
use sluice_engine_module::address::Mode;
use sluice_engine_provider::ProviderSchema;
use sluice_engine_schema::{BlockSchema, Field, NestedSchema, Nesting};
use sluice_engine_value::{Text, Type};

use crate::generator::seeds;
use crate::lab::relay::{self, RealProvider};
use crate::pair::{EnginePair, ScenarioStep, StepOutcome};
use crate::services::Moto;
use crate::workdir::{Workdir, tools};

const STEPS: u64 = 3;
/// These have arguments that may be written as blocks, which few types have.
const FAVOURITES: [&str; 3] = ["aws_security_group", "aws_route_table", "aws_network_acl"];

pub fn trials() -> Vec<Trial> {
    let trial = |(name, share): (&'static str, u64)| {
        Trial::test(format!("schema_generator::{name}"), move || Ok(compare(name, share)?))
    };
    [("aws", 1), ("tls", 8), ("random", 8)].map(trial).into()
}

/// Writes the configuration of one step.
#[derive(Clone, Copy)]
struct Writer {
    seed: u64,
    step: u64,
    /// Whether the provider has the legacy SDK's arguments that may be written as blocks.
    is_legacy: bool,
}

impl Writer {
    /// The choices for the place `path`. They stay the same from step to step, until an edit.
    fn choices(self, path: &str) -> Rng {
        let at = |step: u64| {
            let mut hasher = DefaultHasher::new();
            (self.seed, path, step).hash(&mut hasher);
            Rng::with_seed(hasher.finish())
        };
        let mut rng =
            (1..=self.step).rev().map(at).find(|rng| rng.clone().u8(..6) == 0).unwrap_or(at(0));
        rng.u64(..);
        rng
    }

    /// A few names need a certain form, without which a provider does not even plan.
    fn text(name: &str, rng: &mut Rng) -> String {
        let number = rng.u8(1..4);
        match name {
            _ if name.contains("ipv6") => format!("\"2001:db8:{number}::/64\""),
            _ if name.contains("cidr") => format!("\"10.{number}.0.0/16\""),
            _ if name.contains("arn") => format!("\"arn:aws:iam::123456789012:role/r{number}\""),
            _ if name.ends_with("policy") => format!("jsonencode({{ Id = \"{number}\" }})"),
            "region" => "\"us-east-1\"".to_owned(),
            "protocol" => "\"tcp\"".to_owned(),
            _ => format!("\"v{number}\""),
        }
    }

    fn value(self, ty: &Type, name: &str, path: &str) -> String {
        let rng = &mut self.choices(&format!("{path}="));
        let count = rng.usize(..3);
        let item =
            |ty, key: &dyn std::fmt::Display| self.value(ty, name, &format!("{path}[{key}]"));
        let plain = match ty {
            Type::Bool => rng.bool().to_string(),
            Type::Number => rng.u8(1..4).to_string(),
            Type::List(element) | Type::Set(element) => {
                format!("[{}]", Vec::from_iter((0..count).map(|at| item(element, &at))).join(", "))
            }
            Type::Map(element) => {
                format!(
                    "{{ {} }}",
                    String::from_iter(
                        (0..count).map(|at| format!("k{at} = {}, ", item(element, &at)))
                    )
                )
            }
            Type::Object(object) => {
                let member = |(name, ty): &(Text, Type)| {
                    format!("{name} = {}, ", self.value(ty, name, &format!("{path}.{name}")))
                };
                format!("{{ {} }}", String::from_iter(object.attributes.iter().map(member)))
            }
            _ => Self::text(name, rng),
        };
        match rng.u8(..12) {
            0 => format!("sensitive({plain})"),
            // The index is unknown whenever the plan changes `terraform_data.later`.
            1 | 2 => format!("[{plain}][terraform_data.later.output[0]]"),
            _ => plain,
        }
    }

    fn blocks(self, field: &Field, nested: &NestedSchema, path: &str, depth: usize) -> String {
        let rng = &mut self.choices(&format!("{path}{{"));
        let (least, most) = match &nested.repeats {
            _ if nested.is_single() => (usize::from(field.is_required), 1),
            Some(repeats) => (*repeats.start(), *repeats.end()),
            None => (0, 2),
        };
        let name = &field.name;
        let body = |at: usize| self.body(&nested.block, &format!("{path}[{at}]"), depth + 1);
        let block = |at| {
            let for_each = match rng.u8(..8) {
                0 => "[1]",
                1 => "sensitive([1])",
                2 | 3 => "slice(terraform_data.later.output, 0, 1)",
                _ => return format!("{name} {{\n{}}}\n", body(at)),
            };
            format!(
                "dynamic \"{name}\" {{\nfor_each = {for_each}\ncontent {{\n{}}}\n}}\n",
                body(at)
            )
        };
        (0..self.choices(path).usize(1..3).clamp(least, most)).map(block).collect()
    }

    fn body(self, schema: &BlockSchema, path: &str, depth: usize) -> String {
        let mut text = String::new();
        for field in &schema.fields {
            let (name, path) = (&field.name, &format!("{path}.{}", field.name));
            let nested = field.as_blocks(self.is_legacy);
            let repeats = nested.as_ref().and_then(|nested| nested.repeats.as_ref());
            let is_needed = field.is_required || repeats.is_some_and(|it| *it.start() > 0);
            let may_be_set = (field.is_optional || field.blocks().is_some())
                && !["id", "tags_all", "timeouts"].contains(&&**name);
            let one_in = if nested.is_some() { 2 + 3 * depth } else { 2 + schema.fields.len() / 4 };
            if !(is_needed
                || may_be_set
                    && depth < 4
                    && self.choices(&format!("{path}?")).usize(..one_in) == 0)
            {
                continue;
            }
            match nested {
                Some(nested) if nested.nesting == Nesting::Map => {}
                Some(nested) => text += &self.blocks(field, &nested, path, depth),
                None => _ = writeln!(text, "{name} = {}", self.value(&field.ty, name, path)),
            }
        }
        text
    }

    fn resource(self, schema: &ProviderSchema, kind: &str, name: &str) -> String {
        let block = &schema.resource_type(Mode::Managed, &kind.into()).unwrap().unwrap().block;
        let body = Self { is_legacy: block.is_legacy(), ..self }.body(block, name, 0);
        let rng = &mut self.choices(&format!("{name} lifecycle"));
        let field =
            rng.choice(&block.fields).filter(|field| field.is_optional || field.is_required);
        let ignored = field.filter(|_| rng.u8(..3) == 0).map_or("", |field| &field.name);
        let is_first = rng.u8(..4) == 0;
        format!(
            "resource \"{kind}\" \"{name}\" {{\n{body}lifecycle {{\nignore_changes = [{ignored}]\n\
             create_before_destroy = {is_first}\n}}\n}}\n"
        )
    }

    fn configuration(self, provider: &str, schema: &ProviderSchema, kind: &str) -> String {
        let edit = self.choices("later").u8(..3);
        // Some types call the cloud to plan. Moto answers 500 to a call that it lacks, which the
        // provider would retry for many minutes. A few attempts remain, for a connection that drops.
        let settings = if provider == "aws" { "max_retries = 3" } else { "" };
        format!(
            "terraform {{\nrequired_providers {{\n{provider} = {{ source = \"example.test/sluice/lab\" }}\n}}\n}}\n\
             provider \"{provider}\" {{ {settings} }}\n\
             resource \"terraform_data\" \"later\" {{ input = [0, {edit}] }}\n{}",
            self.resource(schema, kind, "a")
        )
    }
}

/// Runs one seed in every `share` on the provider `name`.
fn compare(name: &str, share: u64) -> Result<(), String> {
    let mut home = Workdir::new();
    let moto = (name == "aws").then(Moto::start);
    moto.iter().for_each(|moto| moto.serve(&mut home));
    // Some services put a prefix before the endpoint's host, which must not be looked up.
    ["HTTP_PROXY", "HTTPS_PROXY"].into_iter().for_each(|name| home.set(name, "http://127.0.0.1:9"));
    let mirror =
        walkdir::WalkDir::new(tools().join("mirror/registry.terraform.io/hashicorp").join(name));
    let files = mirror.sort_by_file_name().into_iter().map(|entry| entry.unwrap().into_path());
    let program = files.filter(|path| path.is_file()).last().unwrap();
    let mut real = RealProvider::start(&program, &home);
    let schemas = real.schemas();
    let schema = relay::parse(&schemas);
    let mut kinds = Vec::from_iter(schema.names(Mode::Managed).map(ToString::to_string));
    kinds.sort();
    let (mut failures, mut outcomes) = (Vec::new(), Vec::new());
    for seed in seeds().step_by(share as usize) {
        let rng = &mut Rng::with_seed(seed);
        let favourite = rng.choice(FAVOURITES).filter(|_| name == "aws" && seed % 3 == 0);
        let kind = favourite.unwrap_or(rng.choice(&kinds).unwrap());
        std::fs::write(home.path("schemas"), relay::only(&schemas, &[kind.to_owned()])).unwrap();
        let pair = EnginePair::with(|workdir| {
            workdir.set(relay::SOCKET, &real.socket);
            workdir.set(relay::SCHEMAS, home.path("schemas").display());
            workdir.set("SLUICE_ENGINE_CACHE", workdir.path("cache").display());
        });
        let mut transcript = String::new();
        for step in 0..STEPS {
            let main = Writer { seed, step, is_legacy: false }.configuration(name, &schema, kind);
            transcript += &format!("-- step\n{main}");
            let files = vec![("main.tf".to_owned(), main)];
            match pair.step(&ScenarioStep { files, ..ScenarioStep::default() }) {
                // A value that its validation would have refused can crash a provider.
                _ if !real.is_running() => real = RealProvider::start(&program, &home),
                Ok(outcome) => {
                    outcomes.push(outcome);
                    continue;
                }
                Err(why) => failures.push(format!("seed {seed}:\n{transcript}{why}")),
            }
            break;
        }
    }
    let applied = outcomes.iter().filter(|outcome| **outcome == StepOutcome::Applied).count();
    println!("{name}: {applied} of {} steps were applied", outcomes.len());
    if applied == 0 {
        failures.push("no step was applied".to_owned());
    }
    if failures.is_empty() { Ok(()) } else { Err(failures.join("\n\n")) }
}
