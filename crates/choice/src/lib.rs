//! Which engine and version a project gets. Nothing here does I/O.

mod existing;
mod request;
#[cfg(test)]
mod tests;

use sluice_model::discovery::Problem;
use sluice_model::engine::{DeclaredRelease, Engine, EngineSpec, Release, Version};
use sluice_model::state::StateHeader;

use self::request::{VersionRequest, version_file};
pub use sluice_engine_versions::Constraints;

/// Everything that affects which release a project gets.
#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    /// Sluice's record for this state.
    pub recorded: Option<&'a Release>,
    /// What the merge request's files say about the engine.
    pub spec: &'a EngineSpec,
    /// What the default branch's files say about the engine.
    pub on_default_branch: Option<&'a EngineSpec>,
    /// `None` if no state exists. The header's `version` must be `None` if it came from OpenTofu's
    /// or Terraform's `state pull`, which rewrites it.
    pub state: Option<&'a StateHeader>,
}

/// The operator's default engine and version.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    engine: Option<Engine>,
    release: Option<Release>,
    has_embedded: bool,
}

impl Defaults {
    pub fn new(engine: Option<Engine>, version: Option<Version>) -> Result<Self, Problem> {
        let release =
            version.map(|version| Release { engine: engine.unwrap_or(Engine::Opentofu), version });
        if let Some(Err(problem)) = release.as_ref().map(supported) {
            let fix = "Correct SLUICE_DEFAULT_ENGINE or SLUICE_DEFAULT_ENGINE_VERSION.";
            return Err(Problem::new(problem.message, fix));
        }
        Ok(Self { engine, release, has_embedded: false })
    }

    /// Offers the embedded engine too, for a worker that can run it.
    #[must_use]
    pub fn with_embedded(self) -> Self {
        Self { has_embedded: true, ..self }
    }

    /// Whether a project with no state first tries the embedded engine, though it names none.
    pub fn offer_embedded(&self, spec: &EngineSpec) -> bool {
        let is_open =
            self.engine.map_or(self.release.is_none(), |engine| engine == Engine::Embedded);
        self.has_embedded
            && is_open
            && !spec.has_workflow
            && (named_engine(spec), &spec.version) == (None, &None)
            && VersionRequest::required_by(spec).is_ok_and(|request| request.allows_embedded())
    }

    /// The default version, if it is one of `engine` and the project allows it.
    fn version_for(&self, engine: Engine, request: &VersionRequest) -> Option<&Version> {
        let release = self.release.as_ref().filter(|release| release.engine == engine)?;
        Some(&release.version).filter(|version| request.allows(version))
    }
}

#[derive(Debug)]
pub struct Decision {
    /// The release that the state is on, if the merge request asks for another.
    pub leaving: Option<Release>,
    pub want: WantedRelease,
}

#[derive(Debug)]
pub enum WantedRelease {
    Exactly(Release),
    Within(VersionRange),
}

impl WantedRelease {
    fn engine(&self) -> Engine {
        let (Self::Exactly(Release { engine, .. }) | Self::Within(VersionRange { engine, .. })) =
            self;
        *engine
    }
}

/// The versions that would suit a state that is new, or new to the engine.
#[derive(Debug)]
pub struct VersionRange {
    pub engine: Engine,
    request: VersionRequest,
}

impl VersionRange {
    fn holds(&self, release: &Release) -> bool {
        release.engine == self.engine
            && supported(release).is_ok()
            && self.request.allows(&release.version)
            && self.request.constraints.may_select(&release.version)
    }

    /// The first installed release that fits. A legacy release is taken only if the project can run
    /// no later one.
    pub fn first_of(&self, installed: &[Release]) -> Option<Release> {
        let fits = |release: &&Release| self.holds(release) && self.request.calls_for(release);
        installed.iter().find(fits).cloned()
    }

    pub fn newest_of(&self, published: &[Version]) -> Result<Release, Problem> {
        let engine = self.engine;
        let releases = published.iter().map(|version| Release { engine, version: version.clone() });
        let newest = releases.filter(|r| self.holds(r)).max_by(|a, b| a.version.cmp(&b.version));
        newest.ok_or_else(|| {
            let needs = &self.request.text;
            let needs = if needs.is_empty() { "this project".into() } else { needs.join(" and ") };
            let fix = match engine {
                Engine::Opentofu => {
                    "Widen the constraint. OpenTofu starts at 1.6.0; for an older version, set \
                     \"engine: terraform\" on the project in sluice.yaml."
                }
                _ => "Widen the constraint. Sluice runs Terraform 0.11 and later.",
            };
            Problem::new(format!("No release of {engine} fits {needs}."), fix)
        })
    }
}

pub fn decide(evidence: &Evidence<'_>, defaults: &Defaults) -> Result<Decision, Problem> {
    let spec = evidence.spec;
    let decision = match (evidence.recorded, evidence.state) {
        (Some(recorded), _) => existing::keep_or_leave(recorded, spec, defaults)?,
        (None, Some(state)) => existing::adopt(state, evidence.on_default_branch, spec, defaults)?,
        (None, None) if defaults.offer_embedded(spec) => {
            Decision { leaving: None, want: WantedRelease::Exactly(Release::EMBEDDED) }
        }
        (None, None) => {
            let want = start(inspector_engines(spec, defaults)[0], spec, defaults)?;
            Decision { leaving: None, want }
        }
    };
    if spec.has_tofu_files && decision.want.engine() == Engine::Terraform {
        return Err(Problem::new(
            "This project runs on Terraform, which would silently ignore its .tofu files.",
            "Rename them to .tf or remove them. A project with no state can instead set \
             \"engine: opentofu\" in sluice.yaml.",
        ));
    }
    Ok(decision)
}

/// The release that the files declare. `None` if they name no version, or if they leave the engine
/// open and both engines could fit.
pub fn declared(spec: &EngineSpec) -> Option<DeclaredRelease> {
    let named = named_engine(spec).map(|(engine, _)| engine);
    if named == Some(Engine::Embedded) {
        return Some(DeclaredRelease { release: Release::EMBEDDED, is_pinned: true });
    }
    let named = named.or(spec.has_tofu_files.then_some(Engine::Opentofu));
    let request = VersionRequest::read(spec, named.unwrap_or(Engine::Terraform)).ok()?;
    let version = request.pin.as_ref().map(|pin| &pin.0).or(request.constraints.minimum())?.clone();
    let engine = named.or(predates_opentofu(&version).then_some(Engine::Terraform))?;
    Some(DeclaredRelease { release: Release { engine, version }, is_pinned: request.pin.is_some() })
}

/// The version of `engine` for a state that is new, or new to it.
fn start(engine: Engine, spec: &EngineSpec, defaults: &Defaults) -> Result<WantedRelease, Problem> {
    let request = VersionRequest::read(spec, engine)?;
    if let Some(release) = pinned(engine, &request)? {
        return Ok(WantedRelease::Exactly(release));
    }
    Ok(match defaults.version_for(engine, &request) {
        Some(version) => WantedRelease::Exactly(Release { engine, version: version.clone() }),
        None => WantedRelease::Within(VersionRange { engine, request }),
    })
}

fn pinned(engine: Engine, request: &VersionRequest) -> Result<Option<Release>, Problem> {
    let Some((version, who)) = &request.pin else { return Ok(None) };
    let release = Release { engine, version: version.clone() };
    supported(&release)?;
    if !request.allows(version) {
        let message = format!("{who} asks for {release}, against {}.", request.describe());
        return Err(Problem::new(message, "Change one of them so that they agree."));
    }
    Ok(Some(release))
}

/// The engine that a branch names, and where.
pub fn named_engine(spec: &EngineSpec) -> Option<(Engine, &'static str)> {
    let by_file = |engine| Some((engine, version_file(spec, engine)?.0));
    let by_config = spec.engine.map(|engine| (engine, "the project's config"));
    by_config.or_else(|| by_file(Engine::Opentofu)).or_else(|| by_file(Engine::Terraform))
}

/// The engines that may suit a project, best first. Never empty.
pub fn inspector_engines(spec: &EngineSpec, defaults: &Defaults) -> Vec<Engine> {
    match (named_engine(spec), defaults.engine) {
        (Some((engine, _)), _) => vec![engine],
        _ if spec.has_tofu_files => vec![Engine::Opentofu],
        (None, Some(Engine::Terraform)) => vec![Engine::Terraform, Engine::Opentofu],
        (None, _) => vec![Engine::Opentofu, Engine::Terraform],
    }
}

/// An installed release that `required_version` accepts; the pinned one if that is installed. No
/// other release can replace a legacy one, and a legacy release replaces no other.
pub fn installed_inspector(
    spec: &EngineSpec,
    engines: &[Engine],
    installed: &[Release],
) -> Result<Option<Release>, Problem> {
    let has_no_stand_in =
        |release: &Release| release.is_legacy() || release.engine == Engine::Embedded;
    if let Some(pinned) =
        declared(spec).filter(|declared| declared.is_pinned && has_no_stand_in(&declared.release))
    {
        return Ok(Some(pinned.release));
    }
    let required = VersionRequest::required_by(spec)?;
    Ok(engines.iter().find_map(|engine| {
        let request = VersionRequest::read(spec, *engine).unwrap_or_else(|_| required.clone());
        let fit = installed
            .iter()
            .filter(|r| r.engine == *engine && required.allows(&r.version) && request.calls_for(r));
        fit.min_by_key(|r| request.pin.as_ref().is_none_or(|pin| pin.0 != r.version)).cloned()
    }))
}

fn predates_opentofu(version: &Version) -> bool {
    (version.major, version.minor) < (1, 6)
}

pub fn supported(release: &Release) -> Result<(), Problem> {
    let version = &release.version;
    match release.engine {
        Engine::Terraform if (version.major, version.minor) < (0, 11) => Err(Problem::new(
            format!("This needs {release}, and Sluice runs Terraform 0.11 and later."),
            "Upgrade the project and its state to 0.11 outside Sluice first.",
        )),
        Engine::Opentofu if predates_opentofu(version) => Err(Problem::new(
            format!("There is no {release}: OpenTofu starts at 1.6.0."),
            format!(
                "If you mean Terraform, say so {}.",
                settings(Engine::Terraform, Some(version))
            ),
        )),
        Engine::Embedded if !Release::EMBEDDED_VERSIONS.contains(version) => Err(Problem::new(
            format!("There is no {release}: the embedded engine is {}.", Release::EMBEDDED.version),
            "Remove the version, or name another engine.",
        )),
        _ => Ok(()),
    }
}

/// The config lines that set a project's engine, as the end of a sentence.
fn settings(engine: Engine, version: Option<&Version>) -> String {
    let version = version.map_or("X.Y.Z".into(), Version::to_string);
    let engine = engine.as_str();
    format!(
        "on the project in sluice.yaml, with `engine: {engine}` and `engine_version: {version}`"
    )
}
