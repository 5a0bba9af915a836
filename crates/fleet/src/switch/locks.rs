//! Moves a lock file's entries to the new engine's registry.
//!
//! An engine that finds only the other registry's entry may pick the newest version that it can.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use sluice_config::Surveyed;
use sluice_model::discovery::Problem;
use sluice_model::engine::Engine;
use sluice_model::text::count;

use super::Job;
use super::draft::Draft;
use crate::fleet::child;
use crate::lock::{LOCK_FILE, Lock, Locked};
use crate::providers::source_of;
use crate::splice::{Splice, line_ending, spliced};

pub fn edit(job: &Job, draft: &mut Draft) -> Result<(), Problem> {
    let (survey, engine) = (&job.fleet.survey, job.to.engine);
    let path = |project: &&Surveyed| survey.real(&child(&project.id.dir, LOCK_FILE));
    let shared: HashSet<String> = job.staying.iter().map(path).collect();
    let mut sources: BTreeMap<String, HashSet<String>> = BTreeMap::new();
    for project in job.moving.iter().filter(|_| !job.to.is_legacy()) {
        let code = job.fleet.code(project, engine);
        let needs = code.iter().flat_map(|code| &code.providers);
        sources.entry(path(project)).or_default().extend(needs.map(source_of));
    }
    for (path, sources) in sources {
        let lock = Lock::read(survey, &path)?;
        let splices = rehosted(&lock, engine, &sources, shared.contains(&path));
        if !splices.is_empty() {
            let providers = count(splices.len(), "provider");
            draft.put(&path, lock.bom.clone() + &spliced(&lock.text, 0..lock.text.len(), splices));
            draft.record(
                &path,
                format!(
                    "{providers} locked at {} with the same versions, without hashes",
                    engine.registry()
                ),
            );
        }
    }
    Ok(())
}

/// `sources` are the providers as the code spells them.
fn rehosted(
    lock: &Lock,
    engine: Engine,
    sources: &HashSet<String>,
    is_shared: bool,
) -> Vec<Splice> {
    let (text, host) = (lock.text.as_str(), engine.registry());
    let there: HashSet<&String> =
        lock.providers.iter().filter(|it| it.host == host).map(|it| &it.name).collect();
    let splice = |locked: &Locked| {
        let is_public = Engine::PUBLISHED.iter().any(|engine| engine.registry() == locked.host);
        let is_spelt_out = sources.contains(&format!("{}/{}", locked.host, locked.name));
        if !is_public
            || there.contains(&locked.name)
            || (is_spelt_out && !sources.contains(&locked.name))
        {
            return None;
        }
        // The two registries serve different builds, so no hash carries over.
        let hashes = locked
            .hashes
            .clone()
            .map(|range| Splice { range: with_blank_before(text, range), text: String::new() });
        let label =
            Splice { range: locked.label.clone(), text: format!("\"{host}/{}\"", locked.name) };
        let block =
            spliced(text, locked.block.clone(), hashes.into_iter().chain([label]).collect());
        Some(match is_shared || is_spelt_out {
            true => Splice::insert(locked.block.start, block + &line_ending(text).repeat(2)),
            false => Splice { range: locked.block.clone(), text: block },
        })
    };
    lock.providers.iter().filter_map(splice).collect()
}

fn with_blank_before(text: &str, range: Range<usize>) -> Range<usize> {
    text[..range.start].trim_end().len()..range.end
}
