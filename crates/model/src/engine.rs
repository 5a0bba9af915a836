//! The programs that plan and apply.

use std::fmt;

pub use semver::Version;
use serde::{Deserialize, Serialize};
use strum::{EnumCount, EnumString, IntoStaticStr};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    EnumCount,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Engine {
    Opentofu,
    Terraform,
    Embedded,
}

impl Engine {
    /// The length is derived, so a variant that is missing here does not compile.
    pub const ALL: [Self; Self::COUNT] = [Self::Opentofu, Self::Terraform, Self::Embedded];

    /// The engines that are separate programs.
    pub const PUBLISHED: [Self; 2] = [Self::Opentofu, Self::Terraform];

    /// The published engine whose files and registry this one uses.
    pub fn dialect(self) -> Self {
        if self == Self::Terraform { self } else { Self::Opentofu }
    }

    /// The name in `sluice.yaml` and in the API.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Opentofu => "tofu",
            Self::Terraform => "terraform",
            Self::Embedded => "sluice engine",
        }
    }

    /// The arguments that the engine's program takes before a command.
    pub fn leading_args(self) -> &'static [&'static str] {
        if self == Self::Embedded { &["engine"] } else { &[] }
    }

    /// The host of a provider whose source names none.
    pub fn registry(self) -> &'static str {
        match self {
            Self::Opentofu | Self::Embedded => "registry.opentofu.org",
            Self::Terraform => "registry.terraform.io",
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Opentofu => "OpenTofu",
            Self::Terraform => "Terraform",
            Self::Embedded => "Sluice engine",
        })
    }
}

/// One version of one engine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Release {
    pub engine: Engine,
    pub version: Version,
}

/// The embedded engine is upgraded with Sluice, and needs no switchover for that. So its releases
/// are all equal, and a record keeps the version only to show it.
impl PartialEq for Release {
    fn eq(&self, other: &Self) -> bool {
        self.engine == other.engine
            && (self.engine == Engine::Embedded || self.version == other.version)
    }
}

impl Eq for Release {}

impl std::hash::Hash for Release {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.engine, (self.engine != Engine::Embedded).then_some(&self.version)).hash(state);
    }
}

/// A range of releases. From one to the next, the language, the state format or the way to find
/// providers changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Generation {
    V011,
    V012,
    V013,
    /// Terraform from 0.14 on, and OpenTofu.
    Modern,
}

impl Generation {
    /// The release of a legacy generation that Sluice is tested with.
    pub fn last(self) -> Option<Release> {
        let (minor, patch) = match self {
            Self::V011 => (11, 14),
            Self::V012 => (12, 31),
            Self::V013 => (13, 7),
            Self::Modern => return None,
        };
        Some(Release { engine: Engine::Terraform, version: Version::new(0, minor, patch) })
    }
}

impl Release {
    /// The embedded engine has the version of the OpenTofu whose language and formats it
    /// implements.
    pub const EMBEDDED: Self = Self { engine: Engine::Embedded, version: Version::new(1, 12, 6) };

    /// Each version that the embedded engine has had. A state or a project may still name any of them.
    pub const EMBEDDED_VERSIONS: [Version; 2] = [Version::new(1, 11, 5), Version::new(1, 12, 6)];

    pub fn generation(&self) -> Generation {
        match (self.engine, self.version.major, self.version.minor) {
            (Engine::Terraform, 0, ..=11) => Generation::V011,
            (Engine::Terraform, 0, 12) => Generation::V012,
            (Engine::Terraform, 0, 13) => Generation::V013,
            _ => Generation::Modern,
        }
    }

    /// The flags with which this release applies a saved plan.
    pub fn apply_flags(&self) -> Vec<&'static str> {
        // From 1.12, a destroy that leaves an object with `destroy = false` fails without this flag,
        // although it has done what its plan showed.
        let fails_on_forgetting = self.engine == Engine::Embedded
            || (self.engine == Engine::Opentofu && self.version >= Version::new(1, 12, 0));
        let suppress = fails_on_forgetting.then_some("-suppress-forget-errors");
        ["-lock-timeout=30s"].into_iter().chain(suppress).collect()
    }

    pub fn is_legacy(&self) -> bool {
        self.generation() < Generation::Modern
    }

    /// The release as a user types it: `opentofu@1.11.5`.
    pub fn spec(&self) -> String {
        format!("{}@{}", self.engine.as_str(), self.version)
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "write embedded, or an engine and an exact version, such as opentofu@1.11.5 or terraform@0.13.7"
)]
pub struct InvalidRelease;

impl std::str::FromStr for Release {
    type Err = InvalidRelease;

    fn from_str(spec: &str) -> Result<Self, InvalidRelease> {
        let spec = spec.trim().to_lowercase();
        if spec == Engine::Embedded.as_str() {
            return Ok(Self::EMBEDDED);
        }
        let (name, version) = spec.split_once('@').ok_or(InvalidRelease)?;
        let engine = Engine::ALL.into_iter().find(|e| [e.as_str(), e.program()].contains(&name));
        let version = version.trim_start_matches('v').parse().ok();
        engine.zip(version).map(|(engine, version)| Self { engine, version }).ok_or(InvalidRelease)
    }
}

/// What a project's files alone say of its release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredRelease {
    /// The oldest release that the files allow.
    pub release: Release,
    /// Whether the files allow no other release.
    pub is_pinned: bool,
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.engine, self.version)
    }
}

/// All that a project's files say about its engine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineSpec {
    /// `engine` in `sluice.yaml`; `None` is `auto`.
    pub engine: Option<Engine>,
    /// `engine_version` in `sluice.yaml`.
    pub version: Option<Version>,
    /// The trimmed text of the nearest `.opentofu-version`, in the project or above it.
    pub opentofu_file: Option<String>,
    /// The trimmed text of the nearest `.terraform-version`, in the project or above it.
    pub terraform_file: Option<String>,
    /// Each `required_version` of the root module and its local modules.
    pub required: Vec<String>,
    /// Whether the project has `.tofu` files, which Terraform would silently ignore.
    pub has_tofu_files: bool,
    /// Whether a provider source names a public registry. The hosts in the state then say nothing
    /// about the engine that wrote it.
    pub names_registry: bool,
    /// Whether scripts or Terragrunt call the engine, which rules out the embedded engine.
    pub has_workflow: bool,
}
