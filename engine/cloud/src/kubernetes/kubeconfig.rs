//! The cluster and the user that kubeconfig files select.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;
use sluice_net::Failure;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    current_context: Option<String>,
    contexts: Option<Vec<Named<Context>>>,
    clusters: Option<Vec<Named<Cluster>>>,
    users: Option<Vec<Named<User>>>,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    #[serde(rename = "context", alias = "cluster", alias = "user")]
    item: T,
}

/// The names of a cluster and a user.
#[derive(Clone, Default, Deserialize)]
pub struct Context {
    pub cluster: Option<String>,
    pub user: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: Option<String>,
    certificate_authority: Option<PathBuf>,
    certificate_authority_data: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub proxy_url: Option<String>,
    pub tls_server_name: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub token: Option<String>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<PathBuf>,
    client_certificate: Option<PathBuf>,
    client_certificate_data: Option<String>,
    client_key: Option<PathBuf>,
    client_key_data: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub exec: Option<Exec>,
    pub auth_provider: Option<IgnoredAny>,
    #[serde(rename = "as")]
    pub impersonates: Option<String>,
}

/// A program that prints a token.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub api_version: String,
    pub command: PathBuf,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<Variable>>,
    pub provide_cluster_info: bool,
}

#[derive(Clone, Deserialize)]
pub struct Variable {
    pub name: String,
    pub value: String,
}

fn pem(data: &Option<String>, path: &Option<PathBuf>) -> Result<Option<Vec<u8>>, Failure> {
    match (data, path) {
        (Some(data), _) => Ok(Some(BASE64_STANDARD.decode(data.trim())?)),
        (None, Some(path)) => {
            Ok(Some(std::fs::read(path).map_err(|why| format!("{}: {why}", path.display()))?))
        }
        (None, None) => Ok(None),
    }
}

impl Cluster {
    pub fn with_authority_in(path: PathBuf, server: String) -> Self {
        Self { server: Some(server), certificate_authority: Some(path), ..Self::default() }
    }

    pub fn authority(&self) -> Result<Option<Vec<u8>>, Failure> {
        pem(&self.certificate_authority_data, &self.certificate_authority)
    }
}

impl User {
    pub fn with_token_in(path: PathBuf) -> Self {
        Self { token_file: Some(path), ..Self::default() }
    }

    pub fn certificate(&self) -> Result<Option<Vec<u8>>, Failure> {
        pem(&self.client_certificate_data, &self.client_certificate)
    }

    pub fn key(&self) -> Result<Option<Vec<u8>>, Failure> {
        pem(&self.client_key_data, &self.client_key)
    }
}

impl File {
    /// Reads the file, and makes the paths in it relative to its directory.
    fn load(path: &Path) -> Result<Self, Failure> {
        let text =
            std::fs::read_to_string(path).map_err(|why| format!("{}: {why}", path.display()))?;
        // The parser's message would quote a line, which may hold a key.
        let mut file = serde_saphyr::from_str::<Option<Self>>(&text)
            .map_err(|_| format!("{} is no kubeconfig", path.display()))?
            .unwrap_or_default();
        let clusters = file.clusters.iter_mut().flatten();
        let mut paths = Vec::from_iter(clusters.flat_map(|it| &mut it.item.certificate_authority));
        for Named { item: user, .. } in file.users.iter_mut().flatten() {
            paths.extend(&mut user.token_file);
            paths.extend(&mut user.client_certificate);
            paths.extend(&mut user.client_key);
            // A bare name is looked up in `PATH`.
            let command = user.exec.as_mut().map(|exec| &mut exec.command);
            paths.extend(command.filter(|command| command.components().count() > 1));
        }
        for relative in paths {
            *relative = path.parent().unwrap_or(Path::new("")).join(&*relative);
        }
        Ok(file)
    }
}

/// The first item called `name` in any of `files`.
fn find<T: Clone + Default>(
    files: &[File],
    items: fn(&File) -> &Option<Vec<Named<T>>>,
    kind: &str,
    name: Option<String>,
) -> Result<T, Failure> {
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(T::default()) };
    let found = files.iter().flat_map(items).flatten().find(|named| named.name == name);
    Ok(found.ok_or_else(|| format!("there is no {kind} {name:?}"))?.item.clone())
}

/// Merges the files as kubectl does: the first that has a name wins, and a missing one is skipped.
/// `context` and `chosen` replace what the files select.
pub fn select(
    paths: &[PathBuf],
    context: Option<String>,
    chosen: Context,
) -> Result<(Cluster, User), Failure> {
    let present = paths.iter().filter(|path| path.exists());
    let files = present.map(|path| File::load(path)).collect::<Result<Vec<_>, _>>()?;
    let mut current = files.iter().filter_map(|file| file.current_context.clone());
    let context = context.or(current.find(|name| !name.is_empty()));
    let context = find(&files, |file| &file.contexts, "context", context)?;
    Ok((
        find(&files, |file| &file.clusters, "cluster", chosen.cluster.or(context.cluster))?,
        find(&files, |file| &file.users, "user", chosen.user.or(context.user))?,
    ))
}
