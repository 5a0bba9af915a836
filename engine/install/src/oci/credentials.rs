//! The credentials for an OCI registry, from the CLI config and from Docker's files.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use sluice_engine_cloud::BlockSettings;
use sluice_engine_eval::{Diagnostics, constant};
use sluice_engine_syntax::Block;
use sluice_engine_value::Type;

use crate::{InstallResult, variable};

/// The prefix of a source that serves every registry.
const EVERY_REGISTRY: &str = "";

#[derive(Clone)]
pub enum Credential {
    Password { name: String, password: String },
    AccessToken(String),
}

#[derive(Clone)]
enum Source {
    Given(Credential),
    /// The NAME of the program `docker-credential-NAME`.
    Helper(String),
}

#[derive(Default)]
pub struct OciCredentials {
    /// Each source of the CLI config, after the host and path that it serves.
    configured: Vec<(String, Source)>,
    /// The files to read in place of the usual ones.
    files: Option<Vec<PathBuf>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Option<DockerLogin>>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Deserialize)]
struct DockerLogin {
    /// `NAME:PASSWORD`, in base64.
    #[serde(default)]
    auth: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

impl OciCredentials {
    /// Adds an `oci_credentials` or `oci_default_credentials` block of the file at `path`.
    pub fn add(&mut self, block: &Block, path: &Path) -> Result<(), Diagnostics> {
        let mut settings = BlockSettings::read(&block.body, &|expr| constant(expr))?;
        let helper = settings.text("docker_credentials_helper", &[])?.map(Source::Helper);
        let Some(prefix) = block.labels.first() else {
            self.configured.extend(helper.map(|helper| (EVERY_REGISTRY.to_owned(), helper)));
            let names = settings.take("docker_style_config_files", &Type::list(Type::String))?;
            self.files = names.map(|names| {
                let names = names.parts().filter_map(|name| name.as_str());
                names.map(|name| path.parent().unwrap_or(path).join(name)).collect()
            });
            if settings.flag_if_set("discover_ambient_credentials", &[])? == Some(false) {
                self.files = Some(Vec::new());
            }
            return Ok(());
        };
        let login = settings.text("username", &[])?.zip(settings.text("password", &[])?);
        let login = login.map(|(name, password)| Credential::Password { name, password });
        let token = settings.text("access_token", &[])?.map(Credential::AccessToken);
        let detail = "It needs username and password, access_token, or docker_credentials_helper.";
        let source = login.or(token).map(Source::Given).or(helper);
        self.configured.push((prefix.to_string(), source.ok_or_else(|| settings.invalid(detail))?));
        Ok(())
    }

    /// The credential whose prefix fits best. Of two that fit equally, the CLI config's wins, and
    /// then that of the earlier file.
    pub fn find(&self, host: &str, repository: &str) -> InstallResult<Option<Credential>> {
        let mut sources = self.configured.clone();
        for path in self.files.clone().unwrap_or_else(usual_files) {
            sources.extend(sources_in(&path).map_err(|why| format!("{}: {why}", path.display()))?);
        }
        let wanted = format!("{host}/{repository}/");
        sources.retain(|(prefix, _)| {
            prefix == EVERY_REGISTRY || wanted.starts_with(&format!("{prefix}/"))
        });
        match sources.into_iter().rev().max_by_key(|(prefix, _)| prefix.len()) {
            Some((_, Source::Given(credential))) => Ok(Some(credential)),
            Some((_, Source::Helper(name))) => {
                ask_helper(&format!("docker-credential-{name}"), host)
            }
            None => Ok(None),
        }
    }
}

fn usual_files() -> Vec<PathBuf> {
    let in_home = |name| Some(variable("HOME")?.join(name));
    let dirs = [variable("XDG_RUNTIME_DIR"), variable("XDG_CONFIG_HOME").or(in_home(".config"))];
    let of_containers = dirs.map(|dir| Some(dir?.join("containers/auth.json")));
    let all =
        of_containers.into_iter().chain([in_home(".docker/config.json"), in_home(".dockercfg")]);
    all.flatten().filter(|path| path.exists()).collect()
}

fn sources_in(path: &Path) -> InstallResult<Vec<(String, Source)>> {
    // The parser's message could quote a password.
    let config: DockerConfig = serde_json::from_slice(&std::fs::read(path)?)
        .map_err(|_| "it is no configuration of Docker's")?;
    let logins = config.auths.into_iter().filter_map(|(prefix, login)| {
        let pair = String::from_utf8(BASE64_STANDARD.decode(login?.auth).ok()?).ok()?;
        let (name, password) = pair.split_once(':')?;
        let (name, password) = (name.to_owned(), password.to_owned());
        Some((prefix, Source::Given(Credential::Password { name, password })))
    });
    let logins = logins.filter(|(prefix, _)| prefix != EVERY_REGISTRY);
    let helpers =
        config.cred_helpers.into_iter().chain([(EVERY_REGISTRY.to_owned(), config.creds_store)]);
    let helpers = helpers.filter(|(_, name)| !name.is_empty());
    Ok(logins.chain(helpers.map(|(host, name)| (host, Source::Helper(name)))).collect())
}

fn ask_helper(program: &str, host: &str) -> InstallResult<Option<Credential>> {
    let mut command = Command::new(program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|why| format!("{program} cannot be run: {why}"))?;
    // A helper need not read its input.
    _ = write!(child.stdin.take().expect("the input is a pipe"), "https://{host}");
    let output = child.wait_with_output()?;
    if output.status.success() {
        let HelperAnswer { username, secret } = serde_json::from_slice(&output.stdout)
            .map_err(|_| format!("{program} has printed no Username and Secret"))?;
        return Ok(Some(Credential::Password { name: username, password: secret }));
    }
    // A helper gives its errors on standard output.
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if said.contains("credentials not found") {
        Ok(None)
    } else {
        Err(format!("{program} has failed: {}", said.trim()).into())
    }
}
