//! `.tofurc` or `.terraformrc`: where providers come from, and the tokens of registries.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use sluice_engine_eval::{Diagnostics, constant};
use sluice_engine_module::ProviderSource;
use sluice_engine_syntax::{Block, Body, Diagnostic, FileId, Sources, Syntax, parse_file};
use sluice_engine_value::Value;
use url::Url;

use crate::oci::OciCredentials;
use crate::variable;

#[derive(Default)]
pub struct CliConfig {
    /// The installation methods. `None` if no file names any.
    methods: Option<Vec<InstallationMethod>>,
    tokens: HashMap<String, String>,
    /// Whether `TF_TOKEN_…` variables are ignored.
    is_anonymous: bool,
    pub warnings: Diagnostics,
    /// What service discovery would answer for each host.
    pub(crate) services: HashMap<String, Value>,
    pub(crate) oci: OciCredentials,
}

struct InstallationMethod {
    origin: PackageOrigin,
    include: Vec<String>,
    exclude: Vec<String>,
}

#[derive(Clone)]
pub enum PackageOrigin {
    Directory(PathBuf),
    Mirror(Url),
    Registry,
}

fn labels(kind: &str) -> Option<usize> {
    match kind {
        "credentials" | "host" | "credentials_helper" | "oci_credentials" => Some(1),
        "provider_installation" | "direct" | "filesystem_mirror" | "network_mirror" => Some(0),
        "dev_overrides" | "oci_mirror" | "oci_default_credentials" => Some(0),
        _ => None,
    }
}

fn value(body: &Body, name: &str) -> Result<Value, Diagnostics> {
    body.expr(name).map_or(Ok(Value::tuple([])), |expr| constant(expr))
}

fn text(block: &Block, name: &str) -> Result<String, Diagnostics> {
    let missing = || {
        Diagnostic::error("Invalid CLI configuration", format!("{name} must be text."))
            .at(block.header())
    };
    Ok(value(&block.body, name)?.as_str().ok_or_else(missing)?.to_owned())
}

fn unsupported(block: &Block) -> Diagnostics {
    let detail =
        format!("The embedded engine does not support {}. Remove it, or use OpenTofu.", block.kind);
    Diagnostic::error("Unsupported CLI configuration", detail).at(block.header()).refusing().into()
}

/// Whether `pattern` matches `source`. `*` stands for any one part, and the host may be left out.
fn matches(pattern: &str, source: &ProviderSource) -> bool {
    let pattern = pattern.to_lowercase();
    let public = ProviderSource::implied("").host;
    let parts = pattern.rsplit('/').chain([&*public]);
    let own = [&source.name, &source.namespace, &source.host];
    own.into_iter().zip(parts).all(|(own, part)| part == "*" || part == &**own)
}

/// The host that a variable such as `TF_TOKEN_my__registry_example_com` is for.
fn host_of_variable(name: &str) -> Option<String> {
    canonical(&name.strip_prefix("TF_TOKEN_")?.replace("__", "-").replace('_', "."))
}

/// `host` in small letters and Punycode, and without the usual port.
fn canonical(host: &str) -> Option<String> {
    Some(Url::parse(&format!("https://{host}")).ok()?.authority().to_owned())
}

impl InstallationMethod {
    fn read(block: &Block) -> Result<Self, Diagnostics> {
        let patterns = |name| {
            value(&block.body, name)
                .map(|list| list.parts().filter_map(Value::as_str).map(str::to_owned).collect())
        };
        let origin = match &*block.kind {
            "direct" => PackageOrigin::Registry,
            "filesystem_mirror" => PackageOrigin::Directory(text(block, "path")?.into()),
            "network_mirror" => {
                let url = Url::parse(&format!("{}/", text(block, "url")?.trim_end_matches('/')));
                let invalid = |why: url::ParseError| {
                    Diagnostic::error("Invalid mirror address", why.to_string()).at(block.header())
                };
                PackageOrigin::Mirror(url.map_err(invalid)?)
            }
            _ => return Err(unsupported(block)),
        };
        Ok(Self { origin, include: patterns("include")?, exclude: patterns("exclude")? })
    }

    fn serves(&self, source: &ProviderSource) -> bool {
        let any = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, source));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }
}

impl CliConfig {
    /// A config that has no tokens, not even those in the environment.
    pub(crate) fn anonymous() -> Self {
        Self { is_anonymous: true, ..Self::default() }
    }

    pub fn load(sources: &mut Sources) -> Result<Self, Diagnostics> {
        let in_home = |name: &str| Some(variable("HOME")?.join(name)).filter(|path| path.exists());
        let files = match variable("TF_CLI_CONFIG_FILE") {
            Some(named) => vec![Some(named)],
            None => vec![
                [".tofurc", ".terraformrc", ".config/opentofu/tofurc"]
                    .into_iter()
                    .find_map(in_home),
                in_home(".terraform.d/credentials.tfrc.json"),
            ],
        };
        let mut config = Self::default();
        files.into_iter().flatten().try_for_each(|path| config.add(&path, sources))?;
        Ok(config)
    }

    fn add(&mut self, path: &Path, sources: &mut Sources) -> Result<(), Diagnostics> {
        let name = path.display().to_string();
        if !path.exists() {
            let detail = format!("TF_CLI_CONFIG_FILE names {name}, which does not exist.");
            self.warnings.push(Diagnostic::warning("No CLI configuration", detail));
            return Ok(());
        }
        let bytes = std::fs::read(path).map_err(|why| {
            Diagnostic::error(
                "Unreadable CLI configuration",
                format!("{name}: {why}. Check TF_CLI_CONFIG_FILE."),
            )
        })?;
        // An error would quote the line, and that may hold a token.
        let blanked = bytes.iter().map(|byte| if *byte == b'\n' { b'\n' } else { b' ' });
        let file = sources.add(&name, Vec::from_iter(blanked));
        let (body, mut errors) = parse_file(Syntax::of(&name), file, &bytes);
        for block in body.with_blocks(labels, &mut errors).blocks {
            let host = block.labels.first().map(|label| label.to_lowercase()).unwrap_or_default();
            match &*block.kind {
                "credentials" => _ = self.tokens.insert(host, text(&block, "token")?),
                "host" => _ = self.services.insert(host, value(&block.body, "services")?),
                "credentials_helper" => return Err(unsupported(&block)),
                "oci_credentials" | "oci_default_credentials" => self.oci.add(&block, path)?,
                "provider_installation" => {
                    let blocks = block.body.with_blocks(labels, &mut errors).blocks;
                    self.methods = Some(
                        blocks.iter().map(InstallationMethod::read).collect::<Result<_, _>>()?,
                    );
                }
                _ => {}
            }
        }
        if errors.iter().any(Diagnostic::is_error) { Err(errors) } else { Ok(()) }
    }

    /// Takes providers only from `dirs`, as `-plugin-dir` asks.
    pub fn use_only(&mut self, dirs: &[PathBuf]) {
        let method = |dir: &PathBuf| InstallationMethod {
            origin: PackageOrigin::Directory(dir.clone()),
            include: vec![],
            exclude: vec![],
        };
        self.methods = Some(dirs.iter().map(method).collect());
    }

    pub(crate) fn origins(&self, source: &ProviderSource) -> Vec<PackageOrigin> {
        if let Some(methods) = &self.methods {
            return methods
                .iter()
                .filter(|method| method.serves(source))
                .map(|method| method.origin.clone())
                .collect();
        }
        let usual = [
            Some("terraform.d/plugins".into()),
            variable("HOME").map(|home| home.join(".terraform.d/plugins")),
        ];
        let holding =
            usual.into_iter().flatten().filter(|dir| dir.join(source.to_string()).is_dir());
        Some(Vec::from_iter(holding.map(PackageOrigin::Directory)))
            .filter(|origins| !origins.is_empty())
            .unwrap_or(vec![PackageOrigin::Registry])
    }

    pub(crate) fn token(&self, host: &str) -> Option<String> {
        if self.is_anonymous {
            return None;
        }
        let wanted = canonical(host)?;
        let is_wanted =
            |name: &OsStr| name.to_str().and_then(host_of_variable).as_ref() == Some(&wanted);
        let inherited = std::env::vars_os().find(|(name, _)| is_wanted(name));
        let inherited = inherited.and_then(|(_, token)| token.into_string().ok());
        inherited.or_else(|| self.tokens.get(host).cloned())
    }
}

/// A CLI config in native syntax that Sluice only passes on to an engine. OpenTofu and Terraform
/// accept older syntax than this parser does, so whatever cannot be parsed is skipped, not refused.
pub struct CliConfigText<'a>(pub &'a str);

impl CliConfigText<'_> {
    /// Whether the file has a top-level block or setting with this name.
    pub fn sets(&self, name: &str) -> bool {
        // A block with a syntax error is missing from the parsed file, but its header may parse.
        let headers = self.0.lines().filter_map(|line| line.split_once('{'));
        let emptied = headers.map(|(header, _)| lenient(&format!("{header}{{}}")));
        let mut bodies = emptied.chain([lenient(self.0)]);
        bodies.any(|body| body.get(name).is_some() || body.blocks_of(name).next().is_some())
    }

    /// Every token or password that can be learnt from the file, even from a comment or an invalid block.
    pub fn tokens(&self) -> Vec<String> {
        let tokens_in = |body: &Body| {
            let tokens = body
                .attributes
                .iter()
                .filter(|setting| setting.name.ends_with("token") || &*setting.name == "password");
            Vec::from_iter(tokens.filter_map(|token| Some(token.value.as_text()?.to_string())))
        };
        let whole = lenient(self.0);
        let mut tokens: BTreeSet<_> =
            whole.blocks.iter().flat_map(|block| tokens_in(&block.body)).collect();
        // Each setting is also parsed alone, without the comment marks and braces around it.
        let lines = self.0.lines().map(|line| line.trim_start_matches(['#', '/', '*', ' ', '\t']));
        let pieces = self.0.split(['\n', '#', '/', '*', '{', '}', ',']);
        for piece in lines.chain(pieces) {
            tokens.extend(tokens_in(&lenient(piece)));
        }
        tokens.into_iter().collect()
    }
}

fn lenient(text: &str) -> Body {
    parse_file(Syntax::Native, FileId::default(), text.as_bytes()).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_found_in_blocks_comments_and_old_syntax() {
        let file = CliConfigText(
            "credentials \"a.test\" {\n  token = \"one/#,{x}\" # token = \"two\"\n}\n\
             # credentials \"b.test\" { token = \"three\" }\n\
             /*\n  token = \"four/+=\"\n*/\n\
             credentials \"c.test\" { token = \"five\", other = \"kept\" }\n\
             oci_credentials \"d.test\" {\n  password = \"six\"\n}\n",
        );
        assert_eq!(file.tokens(), ["five", "four/+=", "one/#,{x}", "six", "three", "two"]);
    }

    #[test]
    fn a_variable_names_its_host_in_any_case_and_spelling() {
        for (name, host) in [
            ("TF_TOKEN_MY__REGISTRY_EXAMPLE_COM", "my-registry.example.com"),
            ("TF_TOKEN_my-registry.Example_com", "my-registry.example.com"),
            ("TF_TOKEN_xn____caf__dma_fr", "café.fr"),
        ] {
            assert_eq!(host_of_variable(name).unwrap(), canonical(host).unwrap());
        }
        assert_eq!(host_of_variable("TF_VAR_example_com"), None);
    }

    #[test]
    fn a_setting_is_found_however_it_is_laid_out() {
        let sets = |text| CliConfigText(text).sets("provider_installation");
        assert!(sets("provider_installation {\n  direct {}\n}\n"));
        assert!(sets("provider_installation { direct {}, oci_mirror {} }"));
        assert!(!sets("# provider_installation {\n# }\n"));
        assert!(CliConfigText("plugin_cache_dir = \"$HOME/x\"").sets("plugin_cache_dir"));
    }
}
