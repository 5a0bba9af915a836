//! Random configurations, and random edits of them. `SLUICE_ROUNDS` makes the run longer, and
//! `SLUICE_SEED` picks other configurations.

use std::fmt::Write;

use fastrand::Rng;
use libtest_mimic::Trial;

use crate::comparison::same_changes;
use crate::pair::{EnginePair, ScenarioStep};
use crate::workdir::{Engine, Workdir, opentofu_1_12};

const STEPS: usize = 5;
const OTHER_STATE: &str = r#"{"version":4,"terraform_version":"1.11.5","serial":1,"lineage":"a","outputs":{},"resources":[]}"#;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

pub fn seeds() -> std::ops::Range<u64> {
    let first = setting("SLUICE_SEED").unwrap_or(1);
    first..first + setting("SLUICE_ROUNDS").unwrap_or(8)
}

pub fn trials() -> Vec<Trial> {
    let (first, rounds) = (seeds().start, seeds().count() as u64);
    let trial = |name: &str, seed, test: fn(u64) -> Result<(), String>| {
        Trial::test(format!("generator::{name}_{seed}"), move || Ok(test(seed)?))
    };
    // A preview's round runs no OpenTofu, and is much quicker.
    let previews = (first..first + 4 * rounds).map(|seed| trial("preview", seed, compare_previews));
    let plans = seeds().map(|seed| trial("seed", seed, compare_with_opentofu));
    plans.chain(previews).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum BlockKind {
    Resource,
    Data,
    Module,
}

#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    One,
    Count(u8),
    /// A `for_each`, with a bit for each key that it has.
    Each(u8),
    Enabled(bool),
}

#[derive(Clone)]
struct GeneratedBlock {
    /// A block refers only to those of lower rank, so no one configuration has a cycle.
    rank: u8,
    id: usize,
    name: String,
    kind: BlockKind,
    many: Repeat,
    input: u8,
    trigger: u8,
    /// The ids of the blocks that this one refers to, each with the way in which it is used.
    uses: Vec<(usize, u8)>,
    /// A bit for each option.
    options: u8,
}

#[derive(Default)]
struct GeneratedModule {
    blocks: Vec<GeneratedBlock>,
    history: String,
    made: usize,
}

fn many(rng: &mut Rng) -> Repeat {
    match rng.u8(..9) {
        0 | 1 => Repeat::Count(rng.u8(..3)),
        2 => Repeat::Each(rng.u8(..8)),
        3 => Repeat::Enabled(rng.bool()),
        _ => Repeat::One,
    }
}

impl GeneratedBlock {
    fn address(&self) -> String {
        let prefix =
            ["terraform_data", "data.terraform_remote_state", "module"][self.kind as usize];
        format!("{prefix}.{}", self.name)
    }

    fn value(&self, is_stable: bool) -> String {
        let attribute = match self.kind {
            BlockKind::Resource => {
                if is_stable {
                    "input"
                } else {
                    "id"
                }
            }
            BlockKind::Data => "outputs.echo",
            BlockKind::Module => "result",
        };
        match self.many {
            Repeat::One => format!("{}.{attribute}", self.address()),
            Repeat::Enabled(true) => format!("{}.{attribute}", self.address()),
            Repeat::Enabled(false) => format!("{} == null", self.address()),
            Repeat::Count(2) if is_stable => format!("{}[1].{attribute}", self.address()),
            _ => format!("[for it in {} : it.{attribute}]", self.address()),
        }
    }

    fn write(&self, module: &GeneratedModule, is_root: bool) -> String {
        let mut meta = String::new();
        let mut lifecycle = String::new();
        let option = |bit: u8| self.options >> bit & 1 == 1;
        let mut input = vec![self.input.to_string()];
        let mut trigger = vec![self.trigger.to_string()];
        let mut depends_on = Vec::new();
        let mut triggered_by = Vec::new();
        for (id, how) in &self.uses {
            let Some(other) =
                module.blocks.iter().find(|other| other.id == *id && other.rank < self.rank)
            else {
                continue;
            };
            match how {
                0 | 1 => input.push(other.value(*how == 0)),
                2 | 3 => trigger.push(other.value(*how == 2)),
                // Before 1.12, a creation triggers nothing.
                4 if [other.kind, self.kind] == [BlockKind::Resource; 2]
                    && opentofu_1_12().is_some() =>
                {
                    triggered_by.push(other.address())
                }
                _ => depends_on.push(other.address()),
            }
        }
        input.extend((!is_root && option(5)).then(|| "var.given".to_owned()));
        match self.many {
            Repeat::One => {}
            Repeat::Count(count) => meta += &format!("  count = {count}\n"),
            Repeat::Each(bits) => {
                meta += &format!(
                    "  for_each = toset({:?})\n",
                    Vec::from_iter(
                        (0..3).filter(|bit| bits >> bit & 1 == 1).map(|bit| ["x", "y", "z"][bit])
                    )
                )
            }
            Repeat::Enabled(is_on) => lifecycle += &format!("    enabled = {is_on}\n"),
        }
        _ = writeln!(meta, "  depends_on = [{}]", depends_on.join(", "));
        let input = format!(
            "{}(jsonencode([{}]))",
            if option(1) { "sensitive" } else { "md5" },
            input.join(", ")
        );
        let name = &self.name;
        let head = match self.kind {
            BlockKind::Module => {
                format!("module \"{name}\" {{\n  source = \"./child\"\n  given = {input}")
            }
            BlockKind::Data => format!(
                "data \"terraform_remote_state\" \"{name}\" {{\n  backend = \"local\"\n  config \
                 = {{ path = \"other.json\" }}\n  defaults = {{ echo = {input} }}"
            ),
            BlockKind::Resource => {
                _ = writeln!(
                    lifecycle,
                    "    create_before_destroy = {}\n    replace_triggered_by = [{}]",
                    option(0),
                    triggered_by.join(", ")
                );
                if option(6) && !option(3) && opentofu_1_12().is_some() {
                    lifecycle += "    destroy = false\n";
                }
                lifecycle += if option(2) { "    ignore_changes = [input]\n" } else { "" };
                meta += if option(3) && option(6) {
                    "  provisioner \"local-exec\" { command = \"false\" }\n"
                } else {
                    ""
                };
                meta += if option(4) && option(7) {
                    "  provisioner \"local-exec\" {\n    when = destroy\n    command = \
                     \"false\"\n  }\n"
                } else {
                    ""
                };
                format!(
                    "resource \"terraform_data\" \"{name}\" {{\n  input = {input}\n  \
                     triggers_replace = md5(jsonencode([{}]))",
                    trigger.join(", ")
                )
            }
        };
        format!("{head}\n{meta}  lifecycle {{\n{lifecycle}  }}\n}}\n")
    }
}

impl GeneratedModule {
    fn add(&mut self, rng: &mut Rng, is_root: bool) {
        let kind = [BlockKind::Data, if is_root { BlockKind::Module } else { BlockKind::Resource }]
            .get(rng.usize(..6))
            .copied()
            .unwrap_or(BlockKind::Resource);
        let uses = (0..rng.usize(..3)).map(|_| (rng.usize(..=self.made), rng.u8(..6))).collect();
        let id = self.made;
        let name = format!("{}{}", rng.lowercase(), self.made);
        let options = rng.u8(..) & rng.u8(..) | 1 << 5 & rng.u8(..);
        self.blocks.push(GeneratedBlock {
            rank: 20 * id.min(10) as u8 + 10,
            id,
            name,
            kind,
            many: many(rng),
            input: 0,
            trigger: 0,
            uses,
            options,
        });
        self.made += 1;
    }

    fn edit(&mut self, rng: &mut Rng, is_root: bool) {
        if self.blocks.is_empty() || rng.u8(..8) == 0 {
            return self.add(rng, is_root);
        }
        let at = rng.usize(..self.blocks.len());
        let block = &mut self.blocks[at];
        match rng.u8(..14) {
            0 | 1 => block.input += 1,
            2..=4 => block.trigger += 1,
            5 => block.many = many(rng),
            6 => block.options ^= 1 << rng.u8(..8),
            7 => block.options ^= 1,
            8 => block.uses.push((rng.usize(..self.made), rng.u8(..6))),
            9 => {
                block.rank = rng.u8(..);
                block.options &= 0b10_0111;
            }
            10 if block.kind != BlockKind::Data => {
                let from = block.address();
                block.name.push('m');
                _ = writeln!(
                    self.history,
                    "moved {{\n  from = {from}\n  to = {}\n}}",
                    block.address()
                );
            }
            11 if block.kind != BlockKind::Data => {
                let from = self.blocks.remove(at).address();
                _ = writeln!(
                    self.history,
                    "removed {{\n  from = {from}\n  lifecycle {{ destroy = {} }}\n}}",
                    rng.bool()
                );
            }
            _ => _ = self.blocks.remove(at),
        }
    }

    fn write(&self, is_root: bool) -> String {
        let blocks = String::from_iter(self.blocks.iter().map(|block| block.write(self, is_root)));
        let result = self.blocks.last().map_or("0".into(), |block| block.value(block.id % 2 == 0));
        let variable = if is_root { "" } else { "variable \"given\" {}\n" };
        format!(
            "{variable}{blocks}{}output \"result\" {{\n  value = {result}\n  sensitive = \
             {is_root}\n}}\n",
            self.history
        )
    }
}

fn flags(rng: &mut Rng, root: &GeneratedModule) -> String {
    let Some(block) = rng.choice(&root.blocks) else { return String::new() };
    match rng.u8(..16) {
        0 => "-destroy".into(),
        1 => "-refresh-only".into(),
        2 => "-refresh=false".into(),
        3 | 4 => format!("-target={}", block.address()),
        5 => format!("-destroy -target={}", block.address()),
        6 if block.kind == BlockKind::Resource => format!(
            "-replace={}{}",
            block.address(),
            if matches!(block.many, Repeat::Count(_)) { "[0]" } else { "" }
        ),
        7 | 8 => format!("-exclude={}", block.address()),
        9 => format!("-destroy -exclude={}", block.address()),
        _ => String::new(),
    }
}

fn steps(seed: u64) -> Vec<ScenarioStep> {
    let mut rng = Rng::with_seed(seed);
    let mut root = GeneratedModule::default();
    let mut child = GeneratedModule::default();
    for _ in 0..rng.u8(3..7) {
        root.add(&mut rng, true);
    }
    for _ in 0..rng.u8(1..4) {
        child.add(&mut rng, false);
    }
    let step = |number| {
        let flags = if number > 1 { flags(&mut rng, &root) } else { String::new() };
        let files = [
            ("main.tf", root.write(true)),
            ("child/main.tf", child.write(false)),
            ("other.json", OTHER_STATE.into()),
        ];
        for _ in 0..rng.u8(1..5) {
            root.edit(&mut rng, true);
        }
        for _ in 0..rng.u8(..2) {
            child.edit(&mut rng, false);
        }
        let files = files.map(|(name, text)| (name.to_owned(), text)).into();
        ScenarioStep { files, flags, ..ScenarioStep::default() }
    };
    (1..=STEPS).map(step).collect()
}

/// The steps as a file in `scenarios/` would have them.
fn transcript(steps: &[ScenarioStep]) -> String {
    let text = |ScenarioStep { flags, files, .. }: &ScenarioStep| {
        format!("-- step {flags}\n{}-- file child/main.tf\n{}", files[0].1, files[1].1)
    };
    steps.iter().map(text).collect()
}

fn compare_with_opentofu(seed: u64) -> Result<(), String> {
    let (pair, steps) = (EnginePair::new(), steps(seed));
    for (number, step) in (1..).zip(&steps) {
        pair.step(step)
            .map_err(|why| format!("{}\nstep {number}: {why}", transcript(&steps[..number])))?;
    }
    pair.check_our_state().map_err(|why| format!("{}\n{why}", transcript(&steps)))
}

/// The engine keeps its own state here, so that its memory fits. In some steps the memory is lost,
/// or is that of the first step.
fn compare_previews(seed: u64) -> Result<(), String> {
    let (workdir, steps) = (Workdir::new().with_previews(), steps(seed));
    let (mut rng, mut first_memory) = (Rng::with_seed(seed), None);
    for (number, step) in (1..).zip(&steps) {
        step.files.iter().for_each(|(name, text)| workdir.write(name, text));
        let Ok(plan) = EnginePair::plan(&workdir, Engine::Ours, &step.flags) else {
            workdir.take_preview();
            continue;
        };
        let is_complete = step.flags.is_empty() || step.flags.starts_with("-replace");
        let comparison = match workdir.take_preview() {
            Some(preview) if is_complete => same_changes(&preview, &plan),
            None if !is_complete => Ok(()),
            _ => Err("only a complete plan has a preview, and each has one".to_owned()),
        };
        comparison
            .map_err(|why| format!("{}\nstep {number}: {why}", transcript(&steps[..number])))?;
        workdir.ours("apply saved");
        let memory = workdir.path("memory");
        let first = first_memory.get_or_insert_with(|| std::fs::read(&memory).unwrap_or_default());
        match rng.u8(..6) {
            0 => std::fs::write(memory, "").unwrap(),
            1 => std::fs::write(memory, first).unwrap(),
            _ => {}
        }
    }
    Ok(())
}
