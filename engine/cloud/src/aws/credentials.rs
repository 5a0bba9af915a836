//! Chooses the source of AWS credentials, in the order of AWS's SDK for Go.

use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential,
    ECSCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider, Profile,
    RequestSigner, SSOCredentialProvider, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::{Context, ProvideCredential, Signer};
use tokio::runtime::Handle;

use crate::host::Host;
use crate::{BlockSettings, Result, variable};

const DEFAULT_SESSION_NAME: &str = "sluice";
const LONGEST_ROLE_CHAIN: usize = 20;
/// The library cannot tell an empty profile from a missing one, so one of these keys must be there.
const PROFILE_KEYS: [&str; 9] = [
    "aws_access_key_id",
    "credential_process",
    "endpoint_url",
    "login_session",
    "output",
    "region",
    "role_arn",
    "sso_session",
    "sso_start_url",
];

/// Loads the profile `name`, which must exist, or else the default one, which need not. The error
/// is a diagnostic's detail.
pub fn load_profile(
    name: Option<&str>,
    context: &Context,
    runtime: &Handle,
) -> std::result::Result<Profile, String> {
    let shared = SharedConfig::new().with_profile(name.unwrap_or("default"));
    let profile = runtime.block_on(shared.load(context));
    let profile = profile.map_err(|why| format!("The AWS profile cannot be read: {why}."))?;
    match name.filter(|name| *name != "default") {
        Some(name) if PROFILE_KEYS.iter().all(|key| profile.get(key).is_none()) => Err(format!(
            "There is no AWS profile {name:?}. Add it to the shared config, or name another."
        )),
        _ => Ok(profile),
    }
}

pub struct CredentialChooser<'a> {
    pub host: &'a Host,
    pub context: Context,
    pub sts_url: String,
    pub sts_region: String,
    pub skips_metadata: bool,
}

/// A signer for STS, whose credentials the other services use too.
type StsSigner = Signer<Credential>;

fn static_keys(id: &str, key: &str, token: Option<&str>) -> StaticCredentialProvider {
    let keys = StaticCredentialProvider::new(id, key);
    token.into_iter().fold(keys, StaticCredentialProvider::with_session_token)
}

fn duration(role: &mut BlockSettings) -> Result<Option<u32>> {
    let Some(text) = role.text("duration", &[])? else { return Ok(None) };
    let seconds = humantime::parse_duration(&text).ok().and_then(|it| it.as_secs().try_into().ok());
    seconds.map(Some).ok_or_else(|| role.invalid("duration must be like 1h30m."))
}

impl CredentialChooser<'_> {
    /// A profile that the settings name, `is_own_profile`, wins over the environment.
    pub fn choose(
        &self,
        settings: &mut BlockSettings,
        profile: &Profile,
        is_own_profile: bool,
    ) -> Result<StsSigner> {
        let keys = settings.text("access_key", &[])?.zip(settings.text("secret_key", &[])?);
        let token = settings.text("token", &[])?;
        let web_identity = settings.nested("assume_role_with_web_identity")?;
        let first = if !web_identity.is_empty() {
            self.configured_web_identity(web_identity)?
        } else if let Some((id, key)) = keys {
            self.signer("access_key", static_keys(&id, &key, token.as_deref()))
        } else if is_own_profile {
            self.of_profile(profile, settings, 0)?
        } else if let Some(signer) = self.of_environment() {
            signer
        } else if variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() {
            self.configured_web_identity(web_identity)?
        } else {
            self.of_profile(profile, settings, 0)?
        };
        self.configured_role(first, settings)
    }

    fn signer(
        &self,
        name: impl Into<String>,
        provider: impl ProvideCredential<Credential = Credential>,
    ) -> StsSigner {
        let source = self.host.source(name, provider);
        Signer::new(self.context.clone(), source, RequestSigner::new("sts", &self.sts_region))
    }

    fn of_environment(&self) -> Option<StsSigner> {
        let id = variable("AWS_ACCESS_KEY_ID").or_else(|| variable("AWS_ACCESS_KEY"))?;
        let key = variable("AWS_SECRET_ACCESS_KEY").or_else(|| variable("AWS_SECRET_KEY"))?;
        let token = variable("AWS_SESSION_TOKEN");
        Some(self.signer("the environment", static_keys(&id, &key, token.as_deref())))
    }

    fn of_container(&self) -> Option<StsSigner> {
        let mut names = ["RELATIVE", "FULL"].into_iter();
        names.find_map(|name| variable(&format!("AWS_CONTAINER_CREDENTIALS_{name}_URI")))?;
        Some(self.signer("the container's role", ECSCredentialProvider::new()))
    }

    fn of_instance(&self, settings: &BlockSettings) -> Result<StsSigner> {
        let is_disabled = variable("AWS_EC2_METADATA_DISABLED");
        if self.skips_metadata || is_disabled.is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            return Err(settings.invalid(
                "There are no AWS credentials in the settings, the environment or the profile, \
                 and the instance's metadata is turned off. Give one of them.",
            ));
        }
        let name = "the instance's role, the only source that is left";
        Ok(self.signer(name, IMDSv2CredentialProvider::new()))
    }

    /// `depth` counts the profiles whose `source_profile` has led here.
    fn of_profile(
        &self,
        profile: &Profile,
        settings: &BlockSettings,
        depth: usize,
    ) -> Result<StsSigner> {
        let name = format!("the profile {:?}", profile.name());
        let invalid = |problem: &str| settings.invalid(format!("In {name}, {problem}."));
        let own_keys = profile.get("aws_access_key_id").zip(profile.get("aws_secret_access_key"));
        let own_keys = own_keys.map(|(id, key)| {
            self.signer(&name, static_keys(id, key, profile.get("aws_session_token")))
        });
        let source_profile = profile.get("source_profile").filter(|it| *it != profile.name());
        let source = match (own_keys, source_profile) {
            // The keys of a source profile end the chain, and its own role is not assumed.
            (Some(keys), _) if depth > 0 => return Ok(keys),
            (_, Some(_)) if depth == LONGEST_ROLE_CHAIN => {
                return Err(invalid("source_profile leads in a circle"));
            }
            (_, Some(next)) => {
                let next = load_profile(Some(next), &self.context, &self.host.web.runtime);
                self.of_profile(&next.map_err(|why| settings.invalid(why))?, settings, depth + 1)?
            }
            (Some(keys), None) => keys,
            (None, None) => match profile.get("web_identity_token_file") {
                Some(file) => {
                    let arn =
                        profile.get("role_arn").ok_or_else(|| invalid("role_arn is not set"))?;
                    let identity = self.web_identity(arn, profile.get("role_session_name"));
                    return Ok(self.signer(name, identity.with_web_identity_token_file(file)));
                }
                None => self.without_keys(profile, &name, settings)?,
            },
        };
        let Some(arn) = profile.get("role_arn") else { return Ok(source) };
        if profile.get("mfa_serial").is_some() {
            return Err(invalid("mfa_serial asks for a code, which nobody is there to type"));
        }
        let mut role = self.role(arn, profile.get("role_session_name"), source);
        if let Some(id) = profile.get("external_id") {
            role = role.with_external_id(id.to_owned());
        }
        if let Some(seconds) = profile.get("duration_seconds") {
            let seconds = seconds.parse().map_err(|_| invalid("duration_seconds is no number"))?;
            role = role.with_duration_seconds(seconds);
        }
        Ok(self.signer(format!("the role of {name}"), role))
    }

    /// The source of a profile that has no keys, no source profile and no web identity.
    fn without_keys(
        &self,
        profile: &Profile,
        name: &str,
        settings: &BlockSettings,
    ) -> Result<StsSigner> {
        if let Some(source) = profile.get("credential_source") {
            let found = match source {
                "Environment" => self.of_environment(),
                "EcsContainer" => self.of_container(),
                "Ec2InstanceMetadata" => Some(self.of_instance(settings)?),
                _ => None,
            };
            let detail =
                format!("The credential_source of {name} is {source}, which is not there.");
            return found.ok_or_else(|| settings.invalid(detail));
        }
        if profile.get("sso_session").or(profile.get("sso_start_url")).is_some() {
            return Ok(self.signer(name, SSOCredentialProvider::new().with_profile(profile.name())));
        }
        if profile.get("login_session").is_some() {
            return Err(settings.unsupported("credentials from `aws login`"));
        }
        if let Some(command) = profile.get("credential_process") {
            return Ok(self.signer(name, ProcessCredentialProvider::new().with_command(command)));
        }
        self.of_container().map_or_else(|| self.of_instance(settings), Ok)
    }

    fn web_identity(
        &self,
        arn: &str,
        session: Option<&str>,
    ) -> AssumeRoleWithWebIdentityCredentialProvider {
        AssumeRoleWithWebIdentityCredentialProvider::new()
            .with_role_arn(arn)
            .with_role_session_name(session.unwrap_or(DEFAULT_SESSION_NAME).to_owned())
            .with_region(self.sts_region.clone())
            .with_sts_endpoint(&self.sts_url)
    }

    /// The web identity of `assume_role_with_web_identity`. The environment has what that lacks.
    fn configured_web_identity(&self, mut block: BlockSettings) -> Result<StsSigner> {
        let arn = block.text("role_arn", &["AWS_ROLE_ARN"])?;
        let arn =
            arn.ok_or_else(|| block.invalid("A web identity needs AWS_ROLE_ARN or role_arn."))?;
        let session = block.text("session_name", &["AWS_ROLE_SESSION_NAME"])?;
        let mut identity = self.web_identity(&arn, session.as_deref());
        let file = block.text("web_identity_token_file", &["AWS_WEB_IDENTITY_TOKEN_FILE"])?;
        identity = match (block.text("web_identity_token", &["AWS_WEB_IDENTITY_TOKEN"])?, file) {
            (Some(token), _) => identity.with_subject_token(token),
            (None, Some(file)) => identity.with_web_identity_token_file(file),
            (None, None) => {
                return Err(block.invalid("web_identity_token or its file must be set."));
            }
        };
        identity = identity.with_policy_arns(block.texts("policy_arns")?);
        if let Some(policy) = block.text("policy", &[])? {
            identity = identity.with_policy(policy);
        }
        if let Some(seconds) = duration(&mut block)? {
            identity = identity.with_duration_seconds(seconds);
        }
        block.finish().map(|()| self.signer("the web identity", identity))
    }

    fn role(
        &self,
        arn: &str,
        session: Option<&str>,
        by: StsSigner,
    ) -> AssumeRoleCredentialProvider {
        AssumeRoleCredentialProvider::new(arn.to_owned(), by)
            .with_role_session_name(session.unwrap_or(DEFAULT_SESSION_NAME).to_owned())
            .with_region(self.sts_region.clone())
            .with_regional_sts_endpoint()
            .with_sts_endpoint(&self.sts_url)
    }

    /// Assumes the role of `assume_role`, or of its older settings, if there is one.
    fn configured_role(&self, by: StsSigner, settings: &mut BlockSettings) -> Result<StsSigner> {
        let mut block = settings.nested("assume_role")?;
        let mut either = |name| Ok(block.text(name, &[])?.or(settings.text(name, &[])?));
        let [arn, session, external_id]: [Result<_>; 3] =
            ["role_arn", "session_name", "external_id"].map(&mut either);
        let Some(arn) = arn? else { return block.finish().map(|()| by) };
        let mut role = self
            .role(&arn, session?.as_deref(), by)
            .with_policy_arns(block.texts("policy_arns")?)
            .with_tags(block.map("tags")?);
        if let Some(id) = external_id? {
            role = role.with_external_id(id);
        }
        if let Some(policy) = block.text("policy", &[])? {
            role = role.with_policy(policy);
        }
        if let Some(seconds) = duration(&mut block)? {
            role = role.with_duration_seconds(seconds);
        }
        block.finish().map(|()| self.signer(format!("the role {arn}"), role))
    }
}
