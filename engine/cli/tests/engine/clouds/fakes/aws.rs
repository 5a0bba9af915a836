//! STS, a container's role and a bucket of S3. Unlike moto, this tells who has called.
//!
//! A caller is the chain of identities that has led to it, such as `environment+deploy`. An access
//! key from STS is that in hex.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use serde_json::json;

use super::{arguments, header, path, reply, with_header};
use crate::clouds::tunnel::Tunnel;
use crate::server::{Server, answer};
use crate::workdir::Workdir;

const HOSTS: [&str; 4] = [
    "s3.cn-north-1.amazonaws.com.cn",
    "s3.eu-west-1.amazonaws.com",
    "sts.cn-north-1.amazonaws.com.cn",
    "sts.eu-west-1.amazonaws.com",
];
const EXPIRY: &str = "2100-01-01T00:00:00Z";

#[derive(Default)]
pub struct Account {
    /// The bucket `states`. An earlier version is under `KEY?VERSION`.
    pub objects: BTreeMap<String, Bytes>,
    /// Everyone who has called S3.
    pub callers: BTreeSet<String>,
    /// The method and the headers of each request for an object.
    pub requests: Vec<(String, HeaderMap)>,
    /// How many more calls STS throttles.
    pub calls_to_throttle: usize,
}

pub struct Aws {
    pub account: Arc<Mutex<Account>>,
    server: Server,
    tunnel: Tunnel,
}

fn xml(status: u16, body: String) -> Response<Bytes> {
    with_header(answer(status, body), "content-type", "text/xml")
}

fn error(status: u16, code: &str, message: &str) -> Response<Bytes> {
    xml(status, format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>"))
}

impl Account {
    fn handle(&mut self, request: &Request<Bytes>) -> Response<Bytes> {
        let credential = header(request, "authorization").split("Credential=").nth(1);
        let id = credential.and_then(|it| it.split('/').next()).unwrap_or_default();
        let caller = &String::from_utf8(hex::decode(id).unwrap_or(id.into())).unwrap();
        match path(request).strip_prefix("/states") {
            Some(key) => self.s3(request, caller, key.trim_start_matches('/')),
            None if path(request) == "/container" => reply(
                200,
                json!({
                    "AccessKeyId": "machine",
                    "SecretAccessKey": "s",
                    "Token": "t",
                    "Expiration": EXPIRY,
                }),
            ),
            None => self.sts(request, caller),
        }
    }

    fn sts(&mut self, request: &Request<Bytes>, caller: &str) -> Response<Bytes> {
        if self.calls_to_throttle > 0 {
            self.calls_to_throttle -= 1;
            return error(400, "Throttling", "Rate exceeded");
        }
        let arguments = arguments(request);
        let (action, role) =
            (&arguments["Action"], arguments["RoleArn"].rsplit('/').next().unwrap());
        if role == "closed" {
            return error(403, "AccessDenied", &format!("Not authorized to perform sts:{action}"));
        }
        let caller = arguments.get("WebIdentityToken").map_or(caller, String::as_str);
        let id = hex::encode(format!("{caller}+{role}"));
        let keys = format!(
            "<AccessKeyId>{id}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
             <SessionToken>t</SessionToken><Expiration>{EXPIRY}</Expiration>"
        );
        let result = format!("<{action}Result><Credentials>{keys}</Credentials></{action}Result>");
        xml(200, format!("<{action}Response>{result}</{action}Response>"))
    }

    fn s3(&mut self, request: &Request<Bytes>, caller: &str, key: &str) -> Response<Bytes> {
        self.callers.insert(caller.to_owned());
        let query = arguments(request);
        if key.is_empty() {
            let keys = self.objects.keys().filter(|key| key.starts_with(&query["prefix"]));
            let listed =
                String::from_iter(keys.map(|key| format!("<Contents><Key>{key}</Key></Contents>")));
            return xml(200, format!("<ListBucketResult>{listed}</ListBucketResult>"));
        }
        self.requests.push((request.method().to_string(), request.headers().clone()));
        if request.method() == "PUT" {
            self.objects.insert(key.to_owned(), request.body().clone());
            return answer(200, "");
        }
        let key =
            query.get("versionId").map_or(key.to_owned(), |version| format!("{key}?{version}"));
        match self.objects.get(&key) {
            Some(content) => answer(200, content.clone()),
            None => error(404, "NoSuchKey", "The specified key does not exist."),
        }
    }
}

impl Aws {
    pub fn start() -> Self {
        let account = Arc::<Mutex<Account>>::default();
        let shared = account.clone();
        let server =
            Server::start_as(&HOSTS, move |request| shared.lock().unwrap().handle(&request));
        Self { account, tunnel: Tunnel::start(HOSTS.map(|name| (name, &*server.host))), server }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.server.host)
    }

    /// Puts `workdir` on a machine that has a role.
    pub fn serve(&self, workdir: &mut Workdir) {
        self.tunnel.serve(workdir);
        workdir.set("AWS_CA_BUNDLE", self.server.certificate.path().display());
        workdir.set(
            "AWS_CONTAINER_CREDENTIALS_FULL_URI",
            format!("http://{}/container", self.server.host),
        );
    }

    pub fn take_callers(&self) -> Vec<String> {
        Vec::from_iter(std::mem::take(&mut self.account.lock().unwrap().callers))
    }
}
