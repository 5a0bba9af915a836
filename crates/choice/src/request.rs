//! What one branch's files ask of one engine's version.

use regex::{Regex, RegexBuilder};
use sluice_model::discovery::Problem;
use sluice_model::engine::{Engine, EngineSpec, Generation, Release, Version};
use sluice_model::text::shorten;

use crate::Constraints;

const LONGEST_PATTERN: usize = 200;

#[derive(Clone, Debug)]
pub struct VersionRequest {
    /// One exact version, and the source that names it.
    pub pin: Option<(Version, &'static str)>,
    pub constraints: Constraints,
    patterns: Vec<Regex>,
    /// The constraints and the pattern as they were written. Empty if there are none.
    pub text: Vec<String>,
}

pub fn version_file(spec: &EngineSpec, engine: Engine) -> Option<(&'static str, &str)> {
    match engine {
        Engine::Opentofu => Some((".opentofu-version", spec.opentofu_file.as_deref()?)),
        Engine::Terraform => Some((".terraform-version", spec.terraform_file.as_deref()?)),
        Engine::Embedded => None,
    }
}

impl VersionRequest {
    /// Reads what `spec` asks of `engine`. The other engine's version file does not count, since
    /// the two engines number their releases separately.
    pub fn read(spec: &EngineSpec, engine: Engine) -> Result<Self, Problem> {
        let mut request = Self::required_by(spec)?;
        let is_embedded = engine == Engine::Embedded;
        if is_embedded && request.allows_embedded() {
            request.constraints = Constraints::default();
        }
        let is_todays =
            |version: &&Version| is_embedded && Release::EMBEDDED_VERSIONS.contains(version);
        if let Some(version) = spec.version.as_ref().filter(|version| !is_todays(version)) {
            request.pin = Some((version.clone(), "engine_version"));
        } else if is_embedded {
            request.pin = Some((Release::EMBEDDED.version, "the embedded engine"));
        } else if let Some((file, text)) = version_file(spec, engine) {
            let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
            let line = lines.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or("");
            request.add_file(file, line).ok_or_else(|| {
                let message =
                    format!("Sluice cannot tell a version from \"{}\".", shorten(line, 60));
                let fix = "Write a version such as 1.9.1, a constraint, latest, latest:REGEX, or \
                           min-required along with a required_version that has a lower bound.";
                Problem::new(message, fix).at(file, None)
            })?;
        } else {
            request.pin = request.constraints.only().map(|only| (only.clone(), "required_version"));
        }
        Ok(request)
    }

    /// Reads `required_version` alone.
    pub fn required_by(spec: &EngineSpec) -> Result<Self, Problem> {
        let mut constraints = Constraints::default();
        let mut text = Vec::new();
        for required in &spec.required {
            let quoted = format!("required_version \"{}\"", shorten(required, 60));
            constraints = constraints.and(Constraints::parse(required).ok_or_else(|| {
                let fix = "Write it like \">= 1.6, < 2.0\" or \"~> 1.9.0\".";
                Problem::new(format!("{quoted} is not a version constraint."), fix)
            })?);
            if text.len() < 10 && !text.contains(&quoted) {
                text.push(quoted);
            }
        }
        Ok(Self { pin: None, constraints, patterns: Vec::new(), text })
    }

    fn add_file(&mut self, file: &'static str, line: &str) -> Option<()> {
        let bare = line.strip_prefix('v').unwrap_or(line);
        if let Ok(version) = bare.parse() {
            self.pin = Some((version, file));
        } else if line == "min-required" {
            self.pin = Some((self.constraints.minimum()?.clone(), file));
        } else if let Some(pattern) = line.strip_prefix("latest:") {
            let pattern = Some(pattern).filter(|pattern| pattern.len() <= LONGEST_PATTERN)?;
            self.patterns.push(RegexBuilder::new(pattern).size_limit(1 << 20).build().ok()?);
        } else if !matches!(line, "latest" | "latest-stable" | "latest-allowed") {
            // In a version file, `1.5` is the series and not 1.5.0.
            let is_series = bare.starts_with(|c: char| c.is_ascii_digit());
            let text = if is_series { format!("~> {bare}.0") } else { line.to_owned() };
            self.constraints = self.constraints.clone().and(Constraints::parse(&text)?);
        }
        if self.pin.is_none() {
            self.text.push(format!("{file} \"{}\"", shorten(line, 60)));
        }
        Some(())
    }

    /// Whether the constraints and patterns allow `version`. The pin is not checked.
    pub fn allows(&self, version: &Version) -> bool {
        self.constraints.allows(version)
            && self.patterns.iter().all(|pattern| pattern.is_match(&version.to_string()))
    }

    pub fn allows_embedded(&self) -> bool {
        Release::EMBEDDED_VERSIONS.iter().any(|version| self.allows(version))
    }

    /// Whether `release` is modern, or the request allows no later generation.
    pub fn calls_for(&self, release: &Release) -> bool {
        let later = match release.generation() {
            Generation::Modern => return true,
            _ => (release.version.minor + 1..=15).map(|minor| (0, minor)).chain([(1, 0)]),
        };
        let mut later =
            later.flat_map(|(major, minor)| [0, 99].map(|n| Version::new(major, minor, n)));
        !later.any(|version| self.allows(&version))
    }

    pub fn describe(&self) -> String {
        self.text.join(" and ")
    }
}
