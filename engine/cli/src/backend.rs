//! Which backend a directory uses: what its configuration declares, and what `init` has recorded.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sluice_engine_core::EngineResult;
use sluice_engine_install::data_dir;
use sluice_engine_state::{BlockSettings, OPENTOFU_VERSION, StateStore, backend, write_atomically};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::json_tree::JsonNode;
use sluice_engine_value::{Value, json};

use crate::session::{CliSession, RootModule, file_error};

#[derive(Clone, Serialize, Deserialize)]
pub struct BackendConfig {
    #[serde(rename = "type")]
    pub kind: String,
    config: Box<RawValue>,
    /// A hash of the settings that the configuration declared, without those of `-backend-config`.
    #[serde(default)]
    hash: u64,
}

/// The file `.terraform/terraform.tfstate`, in OpenTofu's format.
#[derive(Serialize, Deserialize)]
struct BackendRecordFile {
    version: u64,
    #[serde(default)]
    terraform_version: String,
    backend: Option<BackendConfig>,
}

fn record_path() -> PathBuf {
    data_dir().join("terraform.tfstate")
}

fn raw(settings: &BlockSettings) -> Box<RawValue> {
    RawValue::from_string(sluice_engine_show::plain(&settings.to_object()).0)
        .expect("the text was written as JSON")
}

/// The non-null settings as paths and text, for comparing. OpenTofu records every setting, the
/// unset ones as null, and each in its own type.
fn flatten_settings(value: &Value) -> Vec<(String, String)> {
    let inner = |(key, part): (Value, &Value)| {
        flatten_settings(part).into_iter().map(move |(path, text)| (format!("{key}{path}"), text))
    };
    match sluice_engine_value::convert::convert(value, &sluice_engine_value::Type::String) {
        Ok(text) => {
            text.as_str().map(|text| (String::new(), text.to_owned())).into_iter().collect()
        }
        Err(_) => value.pairs().flat_map(inner).collect(),
    }
}

impl BackendConfig {
    /// The backend that the configuration declares, with `overrides` applied to its settings.
    pub fn declared(
        session: &CliSession,
        root: &RootModule,
        overrides: BlockSettings,
    ) -> EngineResult<(Self, BlockSettings)> {
        let block = root.module.settings.backend.as_ref();
        let scope = session.static_scope(root);
        let own = block
            .map(|block| BlockSettings::read(&block.body, &|expr| scope.evaluate(expr)))
            .transpose()?;
        let kind = block.map_or("local", |block| &block.kind).to_owned();
        let mut settings = own.unwrap_or_default();
        let digest =
            aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, raw(&settings).get().as_bytes());
        let hash =
            digest.as_ref().iter().take(4).fold(0, |hash, byte| hash << 8 | u64::from(*byte));
        settings.span = block.map(|block| block.span);
        settings.extend(overrides);
        backend::shape_for_record(&kind, &mut settings)?;
        Ok((Self { kind, config: raw(&settings), hash }, settings))
    }

    pub fn recorded() -> Option<Self> {
        serde_json::from_slice::<BackendRecordFile>(&std::fs::read(record_path()).ok()?)
            .ok()?
            .backend
    }

    /// Records this backend for later commands. With no backend block, any old record is removed.
    pub fn record(&self, root: &RootModule) -> EngineResult {
        let path = record_path();
        if root.module.settings.backend.is_none() {
            if Self::recorded().is_some() {
                std::fs::remove_file(&path).map_err(file_error(path.display()))?;
            }
            return Ok(());
        }
        let record = BackendRecordFile {
            version: 3,
            terraform_version: OPENTOFU_VERSION.into(),
            backend: Some(self.clone()),
        };
        let bytes = serde_json::to_vec_pretty(&record).expect("the value has only JSON types");
        Ok(std::fs::create_dir_all(data_dir())
            .and_then(|()| write_atomically(&path, &bytes))
            .map_err(file_error(path.display()))?)
    }

    pub fn settings(&self) -> BlockSettings {
        let object =
            JsonNode::parse(self.config.get()).ok().and_then(|node| json::read_untyped(&node).ok());
        object.map(|object| BlockSettings::of(&object, None)).unwrap_or_default()
    }

    pub fn is_same_backend(&self, other: &Self) -> bool {
        self.kind == other.kind
            && flatten_settings(&self.settings().to_object())
                == flatten_settings(&other.settings().to_object())
    }

    /// Whether this recorded backend came from the same backend block as `declared`.
    pub fn comes_from(&self, declared: &Self) -> bool {
        self.kind == declared.kind && (self.hash == declared.hash || self.is_same_backend(declared))
    }

    /// The backend for any command but `init`. Fails if the recorded one does not match the
    /// configuration.
    pub fn current(session: &CliSession, root: &RootModule) -> EngineResult<Self> {
        let (declared, _) = Self::declared(session, root, BlockSettings::default())?;
        match Self::recorded() {
            Some(recorded) if recorded.comes_from(&declared) => Ok(recorded),
            None if root.module.settings.backend.is_none() => Ok(declared),
            _ => Err(Diagnostic::error(
                "Backend initialization required",
                "The backend is new, or has changed. Run init.",
            )
            .into()),
        }
    }

    pub fn open(
        &self,
        session: &CliSession,
        root: &RootModule,
        workspace: &str,
    ) -> EngineResult<StateStore> {
        self.open_with(self.settings(), session, root, workspace)
    }

    /// Opens the backend with `settings`, which carry their positions in the source for errors.
    pub fn open_with(
        &self,
        settings: BlockSettings,
        session: &CliSession,
        root: &RootModule,
        workspace: &str,
    ) -> EngineResult<StateStore> {
        Ok(StateStore::new(
            backend::open(&self.kind, settings, workspace, session.runtime.handle())?,
            root.encryption.state.clone(),
        )
        .with_retries(crate::persister::retries()))
    }
}

impl CliSession {
    pub fn store(&self, root: &RootModule) -> EngineResult<StateStore> {
        BackendConfig::current(self, root)?.open(self, root, &self.eval_env.workspace)
    }
}
