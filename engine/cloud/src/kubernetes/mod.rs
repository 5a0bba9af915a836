//! Requests to a Kubernetes API server.

mod kubeconfig;
mod token;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqsign_core::Signer;
use reqwest::{Certificate, ClientBuilder, Identity, Proxy};
use sluice_net::{Failure, explain};
use tokio::runtime::Handle;

use self::kubeconfig::{Cluster, Context, Exec, User, Variable};
use self::token::{HeaderSigner, TokenSource};
use crate::host::Host;
use crate::{BlockSettings, CloudClient, Result, in_home, variable};

const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct ApiServer {
    pub url: String,
    pub client: CloudClient,
}

/// The certificates that the settings give, in PEM. Each replaces the kubeconfig's.
struct OwnCertificates {
    authority: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl ApiServer {
    pub fn new(settings: &mut BlockSettings, runtime: &Handle) -> Result<Self> {
        settings.ignore(&["load_config_file"]);
        let own_host = settings.text("host", &["KUBE_HOST"])?;
        let (mut cluster, user) = configured(settings, own_host.is_some())?;
        if cluster.tls_server_name.is_some()
            || user.auth_provider.is_some()
            || user.impersonates.is_some()
        {
            return Err(
                settings.unsupported("tls-server-name, auth-provider or as in a kubeconfig")
            );
        }
        let detail = "No API server is named. Set host or in_cluster_config, or a config_path \
            that exists.";
        let url = own_host.or(cluster.server.clone()).ok_or_else(|| settings.invalid(detail))?;
        cluster.insecure_skip_tls_verify |= settings.flag("insecure", &["KUBE_INSECURE"])?;
        let own = OwnCertificates {
            authority: settings.text("cluster_ca_certificate", &["KUBE_CLUSTER_CA_CERT_DATA"])?,
            certificate: settings.text("client_certificate", &["KUBE_CLIENT_CERT_DATA"])?,
            key: settings.text("client_key", &["KUBE_CLIENT_KEY_DATA"])?,
        };
        let client = http_client(&cluster, &user, own).map_err(|why| {
            settings.invalid(format!("A certificate or a key cannot be read: {}.", explain(&*why)))
        })?;
        let host = Host::new(client, settings, runtime)?;
        let source = host.source("the Kubernetes user", token_source(user, settings)?);
        let signer = Signer::new(host.context(HashMap::new()), source, HeaderSigner);
        let scheme = if url.contains("://") { "" } else { "https://" };
        let url = format!("{scheme}{}", url.trim_end_matches('/'));
        Ok(Self { url, client: CloudClient::new(host.web, signer) })
    }
}

/// The cluster and the user of the kubeconfig files or, in a pod, of its service account.
fn configured(settings: &mut BlockSettings, has_host: bool) -> Result<(Cluster, User)> {
    let listed = settings.texts("config_paths")?;
    let paths: Vec<PathBuf> = match settings.text("config_path", &["KUBE_CONFIG_PATH"])? {
        Some(only) => vec![in_home(&only)],
        None if !listed.is_empty() => listed.iter().map(|path| in_home(path)).collect(),
        None => variable("KUBE_CONFIG_PATHS")
            .iter()
            .flat_map(|all| all.split(':'))
            .map(in_home)
            .collect(),
    };
    let context = settings.text("config_context", &["KUBE_CTX"])?;
    let chosen = Context {
        cluster: settings.text("config_context_cluster", &["KUBE_CTX_CLUSTER"])?,
        user: settings.text("config_context_auth_info", &["KUBE_CTX_AUTH_INFO"])?,
    };
    let is_in_cluster = settings.flag("in_cluster_config", &["KUBE_IN_CLUSTER_CONFIG"])?;
    match variable("KUBERNETES_SERVICE_HOST").zip(variable("KUBERNETES_SERVICE_PORT")) {
        Some((host, port)) if is_in_cluster || (paths.is_empty() && !has_host) => {
            let host = if host.contains(':') { format!("[{host}]") } else { host };
            let file = |name| Path::new(SERVICE_ACCOUNT_DIR).join(name);
            let cluster = Cluster::with_authority_in(file("ca.crt"), format!("{host}:{port}"));
            Ok((cluster, User::with_token_in(file("token"))))
        }
        None if is_in_cluster => Err(settings.invalid(
            "in_cluster_config needs KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT, which \
             a pod has.",
        )),
        _ => kubeconfig::select(&paths, context, chosen)
            .map_err(|why| settings.invalid(format!("The kubeconfig cannot be used: {why}."))),
    }
}

fn http_client(
    cluster: &Cluster,
    user: &User,
    own: OwnCertificates,
) -> std::result::Result<ClientBuilder, Failure> {
    let mut client =
        sluice_net::client().tls_danger_accept_invalid_certs(cluster.insecure_skip_tls_verify);
    if let Some(pem) = own.authority.map(Vec::from).or(cluster.authority()?) {
        client = client.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
    }
    let certificate = own.certificate.map(Vec::from).or(user.certificate()?);
    if let Some((certificate, key)) = certificate.zip(own.key.map(Vec::from).or(user.key()?)) {
        client = client.identity(Identity::from_pem(&[certificate, key].join(&b'\n'))?);
    }
    if let Some(url) = &cluster.proxy_url {
        client = client.proxy(Proxy::all(url)?);
    }
    Ok(client)
}

fn token_source(user: User, settings: &mut BlockSettings) -> Result<TokenSource> {
    let username = settings.text("username", &["KUBE_USER"])?.or(user.username);
    let password = settings.text("password", &["KUBE_PASSWORD"])?.or(user.password);
    let own_token = settings.text("token", &["KUBE_TOKEN"])?;
    let exec = own_exec(settings.nested("exec")?)?.or(user.exec);
    if exec.as_ref().is_some_and(|exec| exec.provide_cluster_info) {
        return Err(settings.unsupported("provideClusterInfo in a kubeconfig"));
    }
    let basic = username.map(|name| {
        format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{name}:{}", password.unwrap_or_default()))
        )
    });
    let bearer = |token| format!("Bearer {token}");
    Ok(match (own_token, user.token_file) {
        (Some(token), _) => TokenSource::Header(Some(bearer(token))),
        (None, Some(path)) => TokenSource::File(path),
        (None, None) => match (user.token.map(bearer).or(basic), exec) {
            (None, Some(exec)) => TokenSource::Program(exec),
            (header, _) => TokenSource::Header(header),
        },
    })
}

fn own_exec(mut block: BlockSettings) -> Result<Option<Exec>> {
    if block.is_empty() {
        return Ok(None);
    }
    let env = block.map("env")?.into_iter().map(|(name, value)| Variable { name, value });
    let exec = Exec {
        api_version: block.required("api_version", &[])?,
        command: block.required("command", &[])?.into(),
        args: Some(block.texts("args")?),
        env: Some(env.collect()),
        provide_cluster_info: false,
    };
    block.finish().map(|()| Some(exec))
}
