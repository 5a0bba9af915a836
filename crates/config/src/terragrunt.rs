//! What a Terragrunt unit is made of, as far as its files tell without running anything.
//!
//! A path in here that starts with `/` starts at the repository's root.

use std::collections::BTreeSet;
use std::rc::Rc;

use sluice_model::discovery::Problem;

use crate::facts::Parsed;
use crate::hcl::Expr;
use crate::index::Index;
use crate::paths::{self, ROOT};

/// Locals can refer to each other in a circle, or double at each step.
const STEPS: u32 = 500;
const TEXT_BYTES: usize = 4096;

#[derive(Default)]
pub struct Unit {
    /// From its directory, unless it is remote. `None` if it has none, or that cannot be told.
    pub source: Option<String>,
    /// The directories of the units that it depends on.
    pub needs: BTreeSet<String>,
    pub has_unclear_need: bool,
    /// What it includes or reads.
    pub files: BTreeSet<String>,
}

/// The unit's own file, or one that it includes.
struct Layer {
    label: String,
    dir: String,
    body: Rc<Expr>,
}

struct Reader<'a> {
    index: &'a Index<'a>,
    dir: &'a str,
    /// Its own file comes first.
    layers: Vec<Layer>,
}

impl Unit {
    pub fn read(index: &Index, file: &str, parsed: &mut Parsed) -> Result<Self, Problem> {
        let (dir, own) = (paths::parent(file), parsed.values(index, file)?);
        let first = Layer { label: String::new(), dir: dir.to_owned(), body: own.clone() };
        let (mut reader, mut unit) = (Reader { index, dir, layers: vec![first] }, Self::default());
        for (label, block) in labelled(&own, "include", "path") {
            let path = block.get("path").and_then(|path| reader.path(path, 0));
            unit.has_unclear_need |= path.is_none();
            let Some(path) = path else { continue };
            let body = parsed.values(index, &path).unwrap_or_else(|_| Rc::new(Expr::Null));
            let dir = paths::parent(&path).to_owned();
            reader.layers.push(Layer { label: label.to_owned(), dir, body });
            unit.files.insert(path);
        }
        let mut sources = Vec::new();
        for (at, Layer { body, .. }) in reader.layers.iter().enumerate() {
            let one = labelled(body, "dependency", "config_path");
            let one = one.filter(|(_, it)| it.get("enabled") != Some(&Expr::Bool(false)));
            let many = body.get("dependencies").and_then(|it| it.get("paths"));
            unit.has_unclear_need |= many.is_some_and(|it| !matches!(it, Expr::List(_)));
            let listed = many.filter(|it| matches!(it, Expr::List(_))).into_iter();
            let written = one.filter_map(|(_, block)| block.get("config_path"));
            for need in written.chain(listed.flat_map(Expr::children)) {
                let need = reader.path(need, at);
                unit.has_unclear_need |= need.is_none();
                let as_dir =
                    |it: String| if index.has(&it) { paths::parent(&it).into() } else { it };
                unit.needs.extend(need.map(as_dir));
            }
            sources
                .extend(body.get("terraform").and_then(|it| it.get("source")).map(|it| (it, at)));
            reader.find_files(body, at, &mut unit.files);
        }
        let source = sources.first().and_then(|(it, at)| reader.text(it, *at, &mut { STEPS }));
        unit.source = source.map(|text| match text.strip_prefix('/') {
            Some(from_root) => paths::route(dir, from_root.trim_start_matches('/')),
            None => text,
        });
        Ok(unit)
    }
}

/// Each block of a kind whose label may be left out. One that has `key` itself has none.
fn labelled<'e>(
    body: &'e Expr,
    kind: &str,
    key: &str,
) -> impl Iterator<Item = (&'e str, &'e Expr)> {
    body.fields().filter(move |(name, _)| *name == kind).flat_map(move |(_, block)| {
        match block.get(key).filter(|it| !matches!(it, Expr::Object(_))) {
            Some(_) => vec![("", block)],
            None => block.fields().collect(),
        }
    })
}

impl Reader<'_> {
    /// From the repository's root, and without the leading slash.
    fn path(&self, expr: &Expr, layer: usize) -> Option<String> {
        self.resolve(&self.text(expr, layer, &mut { STEPS })?)
    }

    fn resolve(&self, path: &str) -> Option<String> {
        match path.strip_prefix('/') {
            Some(from_root) => paths::join(ROOT, from_root.trim_start_matches('/')),
            None => paths::join(self.dir, path),
        }
    }

    fn find_files(&self, expr: &Expr, layer: usize, files: &mut BTreeSet<String>) {
        let named = match expr {
            Expr::Call(name, _) if name == "find_in_parent_folders" => Some(expr),
            Expr::Call(name, args) if name.ends_with("file") || name.starts_with("read_") => {
                args.first()
            }
            Expr::Template(_) => Some(expr),
            _ => None,
        };
        files.extend(named.and_then(|it| self.path(it, layer)).filter(|it| self.index.has(it)));
        expr.children().for_each(|child| self.find_files(child, layer, files));
    }

    fn text(&self, expr: &Expr, layer: usize, steps: &mut u32) -> Option<String> {
        *steps = steps.checked_sub(1)?;
        let text = match expr {
            Expr::Text(text) => text.clone(),
            Expr::Template(parts) => {
                parts.iter().map(|it| self.text(it, layer, steps)).collect::<Option<_>>()?
            }
            Expr::Reference(names) => {
                let (layer, name) = match &Vec::from_iter(names.iter().map(String::as_str))[..] {
                    ["local", name] => (layer, *name),
                    ["include", "locals", name] => (1, *name),
                    ["include", label, "locals", name] => {
                        (self.layers.iter().position(|it| it.label == *label)?, *name)
                    }
                    _ => return None,
                };
                self.text(self.layers.get(layer)?.body.get("locals")?.get(name)?, layer, steps)?
            }
            Expr::Call(name, args) => {
                let first = args.first().map(|it| self.text(it, layer, steps).ok_or(()));
                self.call(name, first.transpose().ok()?.as_deref(), layer)?
            }
            _ => return None,
        };
        (text.len() <= TEXT_BYTES).then_some(text)
    }

    fn call(&self, name: &str, argument: Option<&str>, layer: usize) -> Option<String> {
        let included = || match argument {
            _ if layer > 0 => self.layers.get(layer),
            Some(label) => self.layers.iter().find(|it| it.label == label),
            None => self.layers.get(1).or(self.layers.first()),
        };
        let from_root = match name {
            "get_terragrunt_dir" | "get_original_terragrunt_dir" => self.dir.to_owned(),
            "get_repo_root" | "get_path_to_repo_root" => ROOT.to_owned(),
            "get_parent_terragrunt_dir" | "path_relative_from_include" => included()?.dir.clone(),
            "find_in_parent_folders" => {
                let is_there =
                    |it: &String| self.index.has(it) || self.index.existing_dir(it).is_some();
                let above = paths::upwards(self.dir).skip(1);
                let name = argument.unwrap_or("terragrunt.hcl");
                above.filter_map(|dir| paths::join(dir, name)).find(is_there)?
            }
            "dirname" => paths::parent(&self.resolve(argument?)?).to_owned(),
            "abspath" => self.resolve(argument?)?,
            "basename" => return Some(paths::file_name(argument?).to_owned()),
            "get_path_from_repo_root" => return Some(self.dir.to_owned()),
            "path_relative_to_include" => {
                return paths::below(&included()?.dir, self.dir).map(str::to_owned);
            }
            _ => return None,
        };
        Some(format!("/{from_root}"))
    }
}
