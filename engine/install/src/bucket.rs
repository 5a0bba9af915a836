//! Modules in S3 and in Cloud Storage: an archive, or all the objects in a directory.

use std::io::Write;
use std::path::{Component, Path};

use http::Request;
use percent_encoding::percent_decode_str;
use sluice_engine_cloud::aws::{AwsAccount, AwsService};
use sluice_engine_cloud::{BlockSettings, CloudClient, google, in_path, in_query};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::Value;
use sluice_net::succeeded;
use tokio::runtime::Handle;
use url::Url;

use crate::archive::ArchiveFormat;
use crate::{Diagnosed, InstallResult};

/// The arguments of an S3 source that give credentials, each with the backend's name for it.
const S3_KEYS: [(&str, &str); 3] = [
    ("aws_access_key_id", "access_key"),
    ("aws_access_key_secret", "secret_key"),
    ("aws_access_token", "token"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketSource {
    cloud: Cloud,
    bucket: String,
    path: String,
    /// The object's version or generation, if it is not the newest.
    version: Option<String>,
    /// `None` for a directory.
    format: Option<ArchiveFormat>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Cloud {
    /// `endpoint` is `None` for AWS itself. The settings have the backend's names.
    S3 {
        endpoint: Option<String>,
        settings: Vec<(&'static str, String)>,
    },
    Google,
}

fn decoded_path(url: &Url) -> String {
    percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy().into_owned()
}

impl BucketSource {
    /// The error of this and of [`Self::in_gcs`] says what is not supported.
    pub fn in_s3(url: &Url, format: Option<ArchiveFormat>) -> Result<Self, String> {
        const UNKNOWN: &str = "an S3 address of this form";
        let argument =
            |name| url.query_pairs().find(|pair| pair.0 == name).map(|it| it.1.into_owned());
        let host = url.host_str().unwrap_or_default();
        let in_aws = host.strip_suffix(".amazonaws.com").or(host.strip_suffix(".amazonaws.com.cn"));
        let (bucket, region) = match in_aws.map(|names| Vec::from_iter(names.split('.'))).as_deref()
        {
            None => (None, argument("region")),
            Some(["s3"]) => (None, None),
            Some([bucket, "s3", region]) => (Some(*bucket), Some(region.to_string())),
            Some([bucket @ .., service]) if bucket.len() <= 1 => {
                let region = service.strip_prefix("s3-").ok_or(UNKNOWN)?;
                (bucket.first().copied(), Some(region.to_owned()))
            }
            Some(_) => return Err(UNKNOWN.into()),
        };
        let whole = decoded_path(url);
        let (bucket, path) = bucket.zip(Some(&*whole)).or(whole.split_once('/')).ok_or(UNKNOWN)?;
        let keys =
            S3_KEYS.into_iter().filter_map(|(name, setting)| Some((setting, argument(name)?)));
        let settings = match argument("aws_profile") {
            // A profile brings its own region and keys.
            Some(profile) => vec![("profile", profile)],
            None => keys.chain([("region", region.unwrap_or("us-east-1".into()))]).collect(),
        };
        let endpoint = in_aws.is_none().then(|| url.origin().ascii_serialization());
        let (bucket, path) = (bucket.to_owned(), path.to_owned());
        Ok(Self {
            cloud: Cloud::S3 { endpoint, settings },
            bucket,
            path,
            version: argument("version"),
            format,
        })
    }

    pub fn in_gcs(url: &Url, format: Option<ArchiveFormat>) -> Result<Self, String> {
        let is_google = url.host_str().is_some_and(|host| host.ends_with(".googleapis.com"));
        match Vec::from_iter(decoded_path(url).splitn(4, '/'))[..] {
            [_, _, bucket, path] if is_google => Ok(Self {
                cloud: Cloud::Google,
                bucket: bucket.to_owned(),
                path: path.to_owned(),
                version: url.fragment().map(str::to_owned),
                format,
            }),
            _ => Err("an address of Cloud Storage other than \
                https://www.googleapis.com/storage/v1/BUCKET/PATH"
                .into()),
        }
    }

    pub fn fetch(&self, home: &Path, runtime: &Handle) -> InstallResult<()> {
        let bucket = self.open(runtime).map_err(Diagnosed)?;
        if let Some(format) = self.format {
            let mut file = tempfile::tempfile()?;
            file.write_all(&bucket.get(&self.path, self.version.as_deref())?)?;
            return format.unpack(file, home);
        }
        let parts = self.path.split('/').filter(|part| !part.is_empty());
        let prefix = String::from_iter(parts.map(|part| format!("{part}/")));
        let mut names = bucket.list(&prefix)?;
        names.retain(|name| !name.is_empty() && !name.ends_with('/'));
        if names.is_empty() {
            return Err(format!("the bucket {} has nothing under {prefix}", self.bucket).into());
        }
        for name in names {
            if !Path::new(&name).components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(format!("the object {prefix}{name} leads out of its directory").into());
            }
            let path = home.join(&name);
            std::fs::create_dir_all(path.parent().unwrap_or(home))?;
            std::fs::write(path, bucket.get(&format!("{prefix}{name}"), None)?)?;
        }
        Ok(())
    }

    fn open(&self, runtime: &Handle) -> Result<Bucket, Diagnostic> {
        let (mut settings, name) = (BlockSettings::default(), in_query(&self.bucket));
        let Cloud::S3 { endpoint, settings: given } = &self.cloud else {
            settings.refuse_variables(&["STORAGE_EMULATOR_HOST"])?;
            let url = format!("{}b/{name}/o", google::STORAGE_URL);
            return Ok(Bucket::Google(google::default_client(runtime)?, url));
        };
        settings.refuse_variables(&["AWS_METADATA_URL"])?;
        if endpoint.is_none() {
            // The client would heed this, but in OpenTofu it counts only for the backend.
            settings.refuse_variables(&["AWS_S3_ENDPOINT"])?;
        }
        for (name, text) in given {
            settings.set((*name).into(), &Value::from(text.as_str()), None);
        }
        let service = AwsAccount::new(&mut settings, runtime)?.service("s3", endpoint.clone())?;
        let url = format!("{}/{name}", service.url);
        Ok(Bucket::S3(service, url))
    }
}

/// A client, and the URL of the bucket's objects.
enum Bucket {
    S3(AwsService, String),
    Google(CloudClient, String),
}

impl Bucket {
    fn list(&self, prefix: &str) -> InstallResult<Vec<String>> {
        match self {
            Self::S3(service, url) => service.list_objects(url, prefix),
            Self::Google(client, url) => google::list_objects(client, url, prefix, None),
        }
    }

    fn get(&self, path: &str, version: Option<&str>) -> InstallResult<Vec<u8>> {
        let argument =
            |name| String::from_iter(version.map(|it| format!("{name}={}", in_query(it))));
        let answer = match self {
            Self::S3(service, url) => {
                let url = format!("{url}/{}{}", in_path(path), argument("?versionId"));
                service.send(Request::get(url), Vec::new())
            }
            Self::Google(client, url) => {
                let url = format!("{url}/{}?alt=media{}", in_query(path), argument("&generation"));
                client.send(Request::get(url), Vec::new())
            }
        };
        Ok(succeeded(answer?)?.into())
    }
}
