//! Signed requests to AWS.

mod credentials;
mod error;
mod listing;

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
pub use error::ServiceError;
use http::{Request, Response};
use reqsign_aws_v4::{Credential, Profile, RequestSigner};
use reqsign_core::{Context, Signer};
use reqwest::Certificate;
use sluice_net::Failure;
use tokio::runtime::Handle;

use self::credentials::{CredentialChooser, load_profile};
use crate::host::{Host, environment};
use crate::{BlockSettings, CloudClient, Result, variable};

/// Settings that are accepted and ignored. They turn off checks that this engine does not make, or
/// name services that it does not call.
const IGNORED_SETTINGS: [&str; 5] = [
    "skip_credentials_validation",
    "skip_region_validation",
    "skip_requesting_account_id",
    "iam_endpoint",
    "retry_mode",
];

/// The domains of the partitions other than the standard one and GovCloud, by their regions' prefix.
const DOMAINS: [(&str, &str); 4] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
];

pub struct AwsAccount {
    host: Host,
    endpoints: Endpoints,
    signer: Signer<Credential>,
}

struct Endpoints {
    region: String,
    configured: BlockSettings,
    of_profile: Option<String>,
}

pub struct AwsService {
    pub url: String,
    client: CloudClient,
}

/// The certificates in the CA bundle, which are trusted besides the system's.
fn private_authorities(settings: &mut BlockSettings) -> Result<Vec<Certificate>> {
    let Some(path) = settings.text("custom_ca_bundle", &["AWS_CA_BUNDLE"])? else {
        return Ok(Vec::new());
    };
    let read = || Ok::<_, Failure>(Certificate::from_pem_bundle(&std::fs::read(&path)?)?);
    read().map_err(|why| {
        settings.invalid(format!(
            "The CA bundle {path} cannot be read: {why}. Check custom_ca_bundle or AWS_CA_BUNDLE."
        ))
    })
}

/// The context in which the shared files are those that `settings` name.
fn context(host: &Host, settings: &mut BlockSettings) -> Result<Context> {
    let mut envs = environment();
    for (name, variable) in [
        ("shared_credentials_file", "AWS_SHARED_CREDENTIALS_FILE"),
        ("shared_config_file", "AWS_CONFIG_FILE"),
    ] {
        let mut paths = settings.texts(&format!("{name}s"))?;
        paths.extend(settings.text(name, &[])?);
        if paths.len() > 1 {
            return Err(settings.unsupported(&format!("more than one of {name}s")));
        }
        envs.extend(paths.pop().map(|path| (variable.to_owned(), path)));
    }
    Ok(host.context(envs))
}

impl Endpoints {
    fn new(settings: &mut BlockSettings, profile: &Profile) -> Result<Self> {
        let is_on = |name: &str| {
            let inherited = variable(&format!("AWS_{}", name.to_uppercase()));
            inherited
                .as_deref()
                .or(profile.get(name))
                .is_some_and(|it| it.eq_ignore_ascii_case("true"))
        };
        for name in ["use_fips_endpoint", "use_dualstack_endpoint"] {
            if settings.flag_if_set(name, &[])?.unwrap_or_else(|| is_on(name)) {
                return Err(settings.unsupported(name));
            }
        }
        if profile.get("services").is_some() {
            return Err(settings.unsupported("an AWS profile with a services section"));
        }
        let region = settings.text("region", &["AWS_REGION", "AWS_DEFAULT_REGION"])?;
        let region = region.or(profile.region().map(str::to_owned));
        Ok(Self {
            region: region.ok_or_else(|| settings.invalid("region or AWS_REGION must be set."))?,
            configured: settings.nested("endpoints")?,
            of_profile: profile.endpoint_url().map(str::to_owned),
        })
    }

    /// `older` is the value of the older setting for this one service, and wins over `endpoints`.
    fn url(&mut self, service: &str, region: &str, older: Option<String>) -> Result<String> {
        let upper = service.to_uppercase();
        let variables = [
            &format!("AWS_ENDPOINT_URL_{upper}"),
            &format!("AWS_{upper}_ENDPOINT"),
            "AWS_ENDPOINT_URL",
        ];
        let domain = DOMAINS.iter().find(|(prefix, _)| region.starts_with(prefix));
        let domain = domain.map_or("amazonaws.com", |(_, domain)| domain);
        let url = older.or(self.configured.text(service, &variables)?).or(self.of_profile.clone());
        let url = url.unwrap_or(format!("{service}.{region}.{domain}"));
        let scheme = if url.contains("://") { "" } else { "https://" };
        Ok(format!("{scheme}{}", url.trim_end_matches('/')))
    }
}

impl AwsAccount {
    pub fn new(settings: &mut BlockSettings, runtime: &Handle) -> Result<Self> {
        settings.ignore(&IGNORED_SETTINGS);
        let client = sluice_net::client()
            .tls_danger_accept_invalid_certs(settings.flag("insecure", &[])?)
            .tls_certs_merge(private_authorities(settings)?);
        let mut host = Host::new(client, settings, runtime)?;
        host.web.is_worth_repeating = error::is_worth_repeating;
        host.web.retries = settings.number("max_retries", &[])?.unwrap_or(host.web.retries);
        let context = context(&host, settings)?;
        let own_profile = settings.text("profile", &[])?;
        let name = own_profile
            .clone()
            .or_else(|| variable("AWS_PROFILE").or(variable("AWS_DEFAULT_PROFILE")));
        let profile = load_profile(name.as_deref(), &context, runtime);
        let profile = profile.map_err(|why| settings.invalid(why))?;
        let mut endpoints = Endpoints::new(settings, &profile)?;
        let sts_region = settings.text("sts_region", &[])?.unwrap_or(endpoints.region.clone());
        let chooser = CredentialChooser {
            host: &host,
            context,
            sts_url: endpoints.url("sts", &sts_region, settings.text("sts_endpoint", &[])?)?,
            sts_region,
            skips_metadata: settings.flag("skip_metadata_api_check", &[])?,
        };
        let signer = chooser.choose(settings, &profile, own_profile.is_some())?;
        Ok(Self { host, endpoints, signer })
    }

    /// A client for the service `name`. `endpoint` is the value of the older setting for it.
    pub fn service(&mut self, name: &str, endpoint: Option<String>) -> Result<AwsService> {
        let region = self.endpoints.region.clone();
        let signer = self.signer.clone().with_request_signer(RequestSigner::new(name, &region));
        Ok(AwsService {
            url: self.endpoints.url(name, &region, endpoint)?,
            client: CloudClient::new(self.host.web.clone(), signer),
        })
    }
}

impl AwsService {
    /// See [`CloudClient::timeout`].
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.client.timeout = timeout;
    }

    pub fn send(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> std::result::Result<Response<Bytes>, Failure> {
        let hash = hex::encode(digest(&SHA256, &body));
        self.client.send(request.header("x-amz-content-sha256", hash), body)
    }

    /// Calls an action of a service that uses AWS's JSON protocol.
    pub fn call(
        &self,
        target: &str,
        version: &str,
        request: &serde_json::Value,
    ) -> std::result::Result<serde_json::Value, Failure> {
        let post = Request::post(format!("{}/", self.url))
            .header("x-amz-target", target)
            .header("content-type", format!("application/x-amz-json-{version}"));
        let response = self.send(post, request.to_string().into())?;
        if response.status().is_success() {
            Ok(serde_json::from_slice(response.body())?)
        } else {
            Err(Box::new(ServiceError::of(&response)))
        }
    }
}
