//! What the `source` of a module means, if it is not a relative path.

use url::Url;

use crate::archive::ArchiveFormat;
use crate::bucket::BucketSource;
use crate::oci::OciSource;

/// The endings of the archives that OpenTofu unpacks, and this engine does not.
const OTHER_ARCHIVES: [&str; 5] = [".bz2", ".gz", ".tbz2", ".txz", ".xz"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModuleOrigin {
    /// The host, and the namespace, name and system.
    Registry(String, String),
    Git {
        url: String,
        reference: Option<String>,
        depth: Option<u32>,
    },
    Archive(Url, ArchiveFormat),
    Bucket(BucketSource),
    Oci(OciSource),
    Directory(String),
}

/// Splits a source into its package and the directory within that package.
pub fn parse(source: &str) -> Result<(ModuleOrigin, String), String> {
    let (address, query) = source.split_once('?').unwrap_or((source, ""));
    let start = address.find("://").map_or(0, |at| at + 3);
    let (package, within) = match address[start..].find("//") {
        Some(at) => (&address[..start + at], &address[start + at + 2..]),
        None => (address, ""),
    };
    // On GitHub, whatever follows the repository is a directory in it.
    let is_on_github = package.trim_start_matches("git::").starts_with("github.com/");
    let end = package.match_indices('/').nth(2).filter(|_| is_on_github);
    let (package, inner) = package.split_at(end.map_or(package.len(), |(at, _)| at));
    let within = format!("{}/{within}", inner.trim_end_matches('/'));
    if within.split('/').any(|part| part == "..") {
        return Err("a directory that leads out of its package".into());
    }
    Ok((origin(package, query)?, within.trim_matches('/').to_owned()))
}

fn origin(package: &str, query: &str) -> Result<ModuleOrigin, String> {
    const UNKNOWN: &str = "such a source. It has paths that start with ./ or ../, git, registries, \
        archives over HTTP, s3::, gcs:: and oci://";
    let is_name = |part: &&str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let is_system = |part: &str| part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit());
    match package.split_once("::") {
        Some(("git", url)) if url.starts_with("github.com/") => return origin(url, query),
        Some(("git", url)) => return git(url.to_owned(), query),
        Some(("s3", url)) => return bucket(url, query, BucketSource::in_s3),
        Some(("gcs", url)) => return bucket(url, query, BucketSource::in_gcs),
        Some((getter, _)) if is_name(&getter) => return Err(UNKNOWN.into()),
        _ => {}
    }
    match &package.split('/').collect::<Vec<_>>()[..] {
        [host @ ("github.com" | "bitbucket.org"), owner, name] => {
            git(format!("https://{host}/{owner}/{}.git", name.trim_end_matches(".git")), query)
        }
        ["bitbucket.org", ..] => Err(UNKNOWN.into()),
        _ if package.starts_with("git@") => git(package.to_owned(), query),
        _ if package.starts_with('/') => Ok(ModuleOrigin::Directory(package.to_owned())),
        ["http:" | "https:", ..] => match archive(package, query)? {
            (url, Some(format)) => Ok(ModuleOrigin::Archive(url, format)),
            (_, None) => Err("an HTTP source that is not a .zip or .tar.gz".into()),
        },
        ["oci:", ..] => {
            OciSource::new(&address(&format!("{package}?{query}"))?).map(ModuleOrigin::Oci)
        }
        path @ [_, _, _] if path.iter().all(is_name) => Ok(ModuleOrigin::Registry(
            sluice_engine_module::ProviderSource::implied("").host.to_string(),
            path.join("/"),
        )),
        [host, path @ ..] if path.len() == 3 && path.iter().all(is_name) && is_system(path[2]) => {
            Ok(ModuleOrigin::Registry(host.to_lowercase(), path.join("/")))
        }
        [host, ..] if host.ends_with(".amazonaws.com") => {
            bucket(package, query, BucketSource::in_s3)
        }
        [host, ..] if host.ends_with(".googleapis.com") => {
            bucket(package, query, BucketSource::in_gcs)
        }
        _ => Err(UNKNOWN.into()),
    }
}

fn address(text: &str) -> Result<Url, String> {
    Url::parse(text).map_err(|why| format!("an address with {why}"))
}

fn bucket(
    package: &str,
    query: &str,
    read: fn(&Url, Option<ArchiveFormat>) -> Result<BucketSource, String>,
) -> Result<ModuleOrigin, String> {
    if package.split('/').next().is_some_and(|host| host.split('.').nth(1) == Some("s3")) {
        // OpenTofu rewrites this into an address whose bucket it takes to be `s3`.
        return Err("BUCKET.s3.REGION.amazonaws.com without s3::https:// before it".into());
    }
    let scheme = if package.contains("://") { "" } else { "https://" };
    let (url, format) = archive(&format!("{scheme}{package}"), query)?;
    read(&url, format).map(ModuleOrigin::Bucket)
}

fn git(url: String, query: &str) -> Result<ModuleOrigin, String> {
    let mut reference = None;
    let mut depth = None;
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "ref" if !value.starts_with('-') => reference = Some(value.into_owned()),
            "depth" => depth = value.parse().ok().filter(|depth| *depth > 0),
            _ => return Err(format!("this {name} in a git source")),
        }
    }
    Ok(ModuleOrigin::Git { url, reference, depth })
}

/// The URL to fetch, and its format if it is an archive.
fn archive(package: &str, query: &str) -> Result<(Url, Option<ArchiveFormat>), String> {
    let mut url = address(package)?;
    let (query, fragment) =
        query.split_once('#').map_or((query, None), |(it, rest)| (it, Some(rest)));
    let (named, others): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.starts_with("archive="));
    if others.iter().any(|pair| pair.starts_with("checksum=")) {
        return Err("a checksum in a source".into());
    }
    url.set_query(Some(&*others.join("&")).filter(|query| !query.is_empty()));
    if fragment.is_some() {
        url.set_fragment(fragment);
    }
    let name = named.first().map_or(url.path().to_owned(), |pair| pair.replace('=', "."));
    let format = ArchiveFormat::of(&name);
    if format.is_none() && (!named.is_empty() || OTHER_ARCHIVES.iter().any(|it| name.ends_with(it)))
    {
        return Err("an archive that is not a .zip or .tar.gz".into());
    }
    Ok((url, format))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_write_a_source_is_told_apart() {
        let git = |url: &str, reference: Option<&str>| ModuleOrigin::Git {
            url: url.into(),
            reference: reference.map(Into::into),
            depth: None,
        };
        let cases = [
            (
                "acme/vpc/aws//modules/a",
                ModuleOrigin::Registry("registry.opentofu.org".into(), "acme/vpc/aws".into()),
                "modules/a",
            ),
            (
                "Example.com:8443/acme/vpc/aws",
                ModuleOrigin::Registry("example.com:8443".into(), "acme/vpc/aws".into()),
                "",
            ),
            (
                "github.com/acme/vpc//a?ref=v1",
                git("https://github.com/acme/vpc.git", Some("v1")),
                "a",
            ),
            (
                "github.com/acme/vpc/a?ref=v1",
                git("https://github.com/acme/vpc.git", Some("v1")),
                "a",
            ),
            ("github.com/acme/vpc/a/b//c", git("https://github.com/acme/vpc.git", None), "a/b/c"),
            ("git@example.com:acme/vpc.git", git("git@example.com:acme/vpc.git", None), ""),
            (
                "git::ssh://git@example.com/vpc.git//a/b?ref=x%2Fy",
                git("ssh://git@example.com/vpc.git", Some("x/y")),
                "a/b",
            ),
            (
                "https://example.com/m?archive=zip&k=v",
                ModuleOrigin::Archive(
                    "https://example.com/m?k=v".parse().unwrap(),
                    ArchiveFormat::Zip,
                ),
                "",
            ),
        ];
        for (source, origin, within) in cases {
            assert_eq!(parse(source), Ok((origin, within.into())), "{source}");
        }
        for source in [
            "s3::https://example.com/m.zip",
            "s3::https://example.com/bucket/m.tar.xz",
            "gcs::https://example.com/storage/v1/bucket/m.zip",
            "oci://example.com/m?tag=a&digest=sha256:0",
            "s3::https://s3.eu-west-1.amazonaws.com/bucket/m.zip",
            "bucket.s3.eu-west-1.amazonaws.com/m.zip",
            "github.com/acme/vpc/../x",
            "hg::https://example.com/a",
            "modules/a",
            "a/b/c//../x",
            "git::https://example.com/a?ref=--help",
        ] {
            assert!(parse(source).is_err(), "{source}");
        }
    }

    /// OpenTofu records a source in one of these forms, whichever the code has.
    #[test]
    fn each_address_of_an_object_means_the_same() {
        let in_s3 = [
            "s3::https://s3-eu-west-1.amazonaws.com/bucket/a/m.zip",
            "s3::https://bucket.s3.eu-west-1.amazonaws.com/a/m.zip",
            "s3::bucket.s3-eu-west-1.amazonaws.com/a/m.zip",
            "bucket.s3-eu-west-1.amazonaws.com/a/m.zip",
        ];
        let in_gcs = [
            "gcs::https://www.googleapis.com/storage/v1/bucket/m.zip#7",
            "www.googleapis.com/storage/v1/bucket/m.zip?archive=zip#7",
        ];
        for same in [&in_s3[..], &in_gcs] {
            let first = parse(same[0]).unwrap();
            assert!(same.iter().all(|source| parse(source).as_ref() == Ok(&first)), "{same:?}");
        }
        assert_ne!(parse(in_s3[0]), parse(&in_s3[0].replace("eu-west", "us-west")));
        assert_ne!(parse(in_gcs[0]), parse(&in_gcs[0].replace("#7", "#8")));
    }
}
