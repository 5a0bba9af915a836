//! `.terraform-version` and `.opentofu-version`.

use std::collections::{BTreeSet, HashSet};

use sluice_config::{CONFIG_FILE, EntryKind, Surveyed, version_file};
use sluice_model::discovery::Problem;
use sluice_model::engine::{Engine, Version};

use super::Job;
use super::draft::Draft;
use crate::fleet::{child, parent, upwards};
use crate::release::{self, version_in};
use crate::splice::{Splice, decode, line_ending, spliced};

/// Edits those that only moving projects use. For the others, `sluice.yaml` will speak.
pub fn edit(job: &Job, draft: &mut Draft) -> Result<(), Problem> {
    let (survey, to) = (&job.fleet.survey, job.to);
    // It has no such file, and the ones that are there will serve for the way back.
    if to.engine == Engine::Embedded {
        return Ok(());
    }
    let files = |project: &&Surveyed| {
        Engine::PUBLISHED
            .map(|engine| Some((survey.version_path(&project.id.dir, engine)?, engine)))
            .into_iter()
            .flatten()
    };
    let shared: HashSet<String> =
        job.staying.iter().flat_map(files).map(|(path, _)| survey.real(&path)).collect();
    let deciding = job.staying.iter().filter(|project| project.wish.version.is_none());
    let deciding: HashSet<String> = deciding
        .filter_map(|it| survey.version_path(&it.id.dir, release::reading_engine(&it.wish)))
        .map(|path| survey.real(&path))
        .collect();
    let above_staying: HashSet<&str> =
        job.staying.iter().flat_map(|it| upwards(&it.id.dir)).collect();
    let links = link_targets(job);
    let mut done = HashSet::new();

    for (path, engine) in BTreeSet::from_iter(job.moving.iter().flat_map(files)) {
        let real = survey.real(&path);
        let is_renamed = engine != to.engine;
        // Under its new name it would reach all below it, and a symlink to it would lead nowhere.
        let may_rename =
            || real == path && !links.contains(&path) && !above_staying.contains(parent(&path));
        if !done.insert(real.clone()) {
            continue;
        }
        let bytes = survey.read(&path)?;
        let (bom, text) = decode(&path, &bytes)?;
        let edited = with_version(text, &to.version);
        if !is_renamed && edited == text {
            continue;
        }
        if shared.contains(&real) || (is_renamed && !may_rename()) {
            let fix = "Update or remove it in a merge request of its own, after this one.";
            let stale = Problem::new(
                format!("This is left as it is, and {CONFIG_FILE} overrules it for every project."),
                fix,
            );
            draft.warnings.extend((!deciding.contains(&real)).then(|| stale.at(&real, None)));
            continue;
        }
        let new_path = child(parent(&path), version_file(to.engine));
        if !is_renamed {
            let old = version_in(text).map_or("nothing", |range| &text[range]);
            draft.put(&real, [bom, &edited].concat());
            draft.record(&real, format!("{old} -> {}", to.version));
        } else if survey.has(&new_path) {
            draft.remove(&path);
            draft.record(&path, "removed".into());
        } else {
            draft.remove(&path);
            draft.put(&new_path, [bom, &edited].concat());
            draft.record(
                &path,
                format!("renamed to {}, with {}", version_file(to.engine), to.version),
            );
        }
    }
    Ok(())
}

fn link_targets(job: &Job) -> HashSet<String> {
    let links = job.fleet.tree.entries().iter().filter(|it| it.kind == EntryKind::Symlink);
    links.map(|link| job.fleet.survey.real(&link.path)).collect()
}

fn with_version(text: &str, version: &Version) -> String {
    let splice = match version_in(text) {
        Some(range) => {
            let prefix = if text[range.clone()].starts_with('v') { "v" } else { "" };
            Splice { range, text: format!("{prefix}{version}") }
        }
        None => Splice::insert(0, format!("{version}{}", line_ending(text))),
    };
    spliced(text, 0..text.len(), vec![splice])
}
