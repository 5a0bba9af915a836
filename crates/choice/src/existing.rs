//! The choice for a state that exists, which keeps its engine and version unless asked to switch.

use sluice_model::discovery::Problem;
use sluice_model::engine::{Engine, EngineSpec, Release, Version};
use sluice_model::state::StateHeader;

use super::request::{VersionRequest, version_file};
use super::{
    Decision, Defaults, WantedRelease, named_engine, pinned, predates_opentofu, settings, start,
    supported,
};

/// Keeps `release`, unless the merge request's files rule it out.
pub fn keep_or_leave(
    release: &Release,
    spec: &EngineSpec,
    defaults: &Defaults,
) -> Result<Decision, Problem> {
    let release = if *release == Release::EMBEDDED { &Release::EMBEDDED } else { release };
    let engine = named_engine(spec).map_or(release.engine, |(engine, _)| engine);
    let request = VersionRequest::read(spec, engine)?;
    let stays = engine == release.engine
        && request.allows(&release.version)
        && request.pin.is_none_or(|(pin, _)| pin == release.version);
    if stays {
        return Ok(Decision { leaving: None, want: WantedRelease::Exactly(release.clone()) });
    }
    Ok(Decision { leaving: Some(release.clone()), want: start(engine, spec, defaults)? })
}

/// Chooses for a state that Sluice has no record of. The default branch describes the state, and
/// the merge request may answer what the default branch leaves open.
pub fn adopt(
    state: &StateHeader,
    on_default_branch: Option<&EngineSpec>,
    spec: &EngineSpec,
    defaults: &Defaults,
) -> Result<Decision, Problem> {
    let on_default_branch = on_default_branch.unwrap_or(spec);
    let by_state = state_engine(state, on_default_branch);
    let engine = infer_engine(state, by_state, on_default_branch, defaults)
        .or_else(|first| infer_engine(state, by_state, spec, defaults).or(Err(first)))?;
    let settle =
        |spec| infer_version(state, engine, &VersionRequest::read(spec, engine)?, defaults);
    let question = match settle(on_default_branch) {
        Ok(release) => return keep_or_leave(&release, spec, defaults),
        Err(question) => question,
    };
    // A switchover has to know where it starts.
    if named_engine(spec).is_some_and(|(requested, _)| requested != engine) {
        return Err(ahead_of_switchover(question));
    }
    let release = settle(spec)?;
    let was_ruled_out = VersionRequest::read(on_default_branch, engine)
        .is_ok_and(|request| !request.allows(&release.version));
    if was_ruled_out && state.version.as_ref() != Some(&release.version) {
        return Err(ahead_of_switchover(question));
    }
    Ok(Decision { leaving: None, want: WantedRelease::Exactly(release) })
}

fn ahead_of_switchover(question: Problem) -> Problem {
    let fix = format!(
        "{} Merge that first, and ask for another engine or version afterwards.",
        question.fix
    );
    Problem { fix, ..question }
}

/// An engine, and the source that names it.
type EngineClaim = (Engine, &'static str);

fn state_engine(state: &StateHeader, on_default_branch: &EngineSpec) -> Option<EngineClaim> {
    // The embedded engine names Terraform's registry in a state, since both other engines can read
    // that.
    let could_be_ours =
        state.version.as_ref().is_none_or(|version| Release::EMBEDDED_VERSIONS.contains(version))
            && !state.registries.contains(&Engine::Opentofu);
    if on_default_branch.engine == Some(Engine::Embedded) && could_be_ours {
        None
    } else if state.encrypted {
        Some((Engine::Opentofu, "the state's encryption"))
    } else if state.version.as_ref().is_some_and(predates_opentofu) {
        Some((Engine::Terraform, "the state's version"))
    } else if state.registries.len() == 1 && !on_default_branch.names_registry {
        state.registries.first().map(|engine| (*engine, "the state's provider registry"))
    } else {
        None
    }
}

fn infer_engine(
    state: &StateHeader,
    by_state: Option<EngineClaim>,
    spec: &EngineSpec,
    defaults: &Defaults,
) -> Result<Engine, Problem> {
    let mut claims = Vec::from_iter(by_state);
    if let Some(engine) = spec.engine {
        claims.push((engine, "the project's config"));
    } else {
        let by_file = |engine| Some((engine, version_file(spec, engine)?.0));
        claims.extend(Engine::PUBLISHED.into_iter().filter_map(by_file));
        claims.extend(spec.has_tofu_files.then_some((Engine::Opentofu, "a .tofu file")));
        claims.extend(
            defaults
                .engine
                .filter(|engine| *engine != Engine::Embedded)
                .map(|engine| (engine, "the operator's default")),
        );
    }
    let message = match claims[..] {
        [(engine, _), ..] if claims.iter().all(|claim| claim.0 == engine) => return Ok(engine),
        [] => "This project has a state, and nothing tells which engine wrote it.".into(),
        _ => {
            let said = claims.iter().map(|(engine, who)| format!("{who} says {engine}"));
            let said = said.collect::<Vec<_>>().join(", ");
            format!("Sluice cannot tell which engine this project's state is on: {said}.")
        }
    };
    // Config never outranks the state, so offer only what would be accepted.
    let options = by_state.map_or(Engine::PUBLISHED.to_vec(), |(engine, _)| vec![engine]);
    let options = options.into_iter().map(|engine| {
        let pin = VersionRequest::read(spec, engine).ok().and_then(|request| request.pin);
        settings(engine, state.version.as_ref().or(pin.as_ref().map(|(version, _)| version)))
    });
    let options = options.collect::<Vec<_>>().join(", or ");
    let fix = format!(
        "Name the engine and version in use {options}. An `.opentofu-version` or \
         `.terraform-version` file does it too."
    );
    Err(Problem::new(message, fix))
}

/// The version that the files name, or else the one that wrote the state. Any other version would
/// be a guess, and a guess that is too new upgrades the state for good.
fn infer_version(
    state: &StateHeader,
    engine: Engine,
    request: &VersionRequest,
    defaults: &Defaults,
) -> Result<Release, Problem> {
    let written = state.version.as_ref();
    let disagreement = |written: &Version, objection: String| {
        Problem::new(
            format!("{engine} {written} wrote this project's state, but {objection}."),
            format!("Name that version, or a later one, {}.", settings(engine, Some(written))),
        )
    };
    if let (Some((pin, who)), Some(written)) = (&request.pin, written)
        && pin < written
    {
        return Err(disagreement(written, format!("{who} says {pin}")));
    }
    if let Some(release) = pinned(engine, request)? {
        return Ok(release);
    }
    let Some(written) = written else {
        return Err(Problem::new(
            format!(
                "Sluice cannot read which version of {engine} wrote this project's state, and a \
                 newer one would upgrade it."
            ),
            format!(
                "Name the version in use {}. An exact version in a {} file answers for every \
                 project below it.",
                settings(engine, None),
                if engine == Engine::Terraform {
                    ".terraform-version"
                } else {
                    ".opentofu-version"
                }
            ),
        ));
    };
    if !request.allows(written) {
        return Err(disagreement(written, format!("that does not fit {}", request.describe())));
    }
    if let Some(default) =
        defaults.version_for(engine, request).filter(|default| *default != written)
    {
        return Err(disagreement(written, format!("the operator's default says {default}")));
    }
    let release = Release { engine, version: written.clone() };
    supported(&release).map(|()| release)
}
