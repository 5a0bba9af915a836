//! The test provider as a relay to a real provider, so that any of its resource types can be tested.
//!
//! The real provider plans each change. The relay accepts any argument, and applies a change by
//! making up what the plan left unknown, so that both engines get the same answers.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::LazyLock;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sluice_engine_module::address::Mode;
use sluice_engine_provider::ProviderSchema;
use sluice_engine_value::{Type, Value, json, msgpack};

use super::calls::{self, value_at};
use super::wire::{Message, field, fields, frame, of, text_field};
use crate::workdir::Workdir;

pub const PROTOCOL: u8 = 5;
/// The variables that give the relay the real provider's socket, and the file with its schemas.
pub const SOCKET: &str = "RELAY_SOCKET";
pub const SCHEMAS: &str = "RELAY_SCHEMAS";
const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";

/// One process serves all runs, since a large provider takes seconds to start.
pub struct RealProvider {
    pub socket: String,
    process: Child,
}

impl Drop for RealProvider {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl RealProvider {
    pub fn start(program: &Path, workdir: &Workdir) -> Self {
        let mut command = workdir.program(program);
        command.envs([("TF_PLUGIN_MAGIC_COOKIE", COOKIE), ("PLUGIN_PROTOCOL_VERSIONS", "5")]);
        command.envs(["TF_LOG_SDK", "TF_LOG_PROVIDER"].map(|name| (name, "off")));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut handshake = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut handshake).unwrap();
        Self { socket: handshake.split('|').nth(3).unwrap().to_owned(), process }
    }

    pub fn is_running(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    pub fn schemas(&self) -> Bytes {
        call(&self.socket, "GetSchema", &[]).unwrap()
    }
}

pub fn parse(schemas: &[u8]) -> ProviderSchema {
    ProviderSchema::parse([&[PROTOCOL], schemas].concat()).unwrap()
}

/// The schemas of the provider's own block and of the resource types `kinds`.
pub fn only(schemas: &Bytes, kinds: &[String]) -> Vec<u8> {
    let is_kept = |(number, bytes): &(u32, Bytes)| {
        [1, 6].contains(number) || *number == 2 && kinds.contains(&text_field(bytes, 1))
    };
    fields(schemas)
        .filter(is_kept)
        .fold(Message::default(), |all, (at, bytes)| all.with(at, bytes))
        .0
}

#[tokio::main(flavor = "current_thread")]
async fn call(socket: &str, method: &str, message: &[u8]) -> Option<Bytes> {
    let stream = TokioIo::new(tokio::net::UnixStream::connect(socket).await.ok()?);
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.ok()?;
    tokio::spawn(connection);
    let request = http::Request::post(format!("http://provider/tfplugin5.Provider/{method}"))
        .header("content-type", "application/grpc")
        .body(Full::new(Bytes::from(frame(message))));
    let body = sender
        .send_request(request.unwrap())
        .await
        .ok()?
        .into_body()
        .collect()
        .await
        .ok()?
        .to_bytes();
    (!body.is_empty()).then(|| body.slice(5..))
}

pub fn is_wanted() -> bool {
    std::env::var_os(SOCKET).is_some()
}

static SCHEMA_BYTES: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::fs::read(std::env::var(SCHEMAS).unwrap()).unwrap());
static SCHEMA: LazyLock<ProviderSchema> = LazyLock::new(|| parse(&SCHEMA_BYTES));

fn made_up(ty: Type) -> Value {
    match ty {
        Type::String => "made".into(),
        Type::List(element) => Value::list(Vec::new(), &element).unwrap(),
        Type::Set(element) => Value::set(Vec::new(), &element).unwrap(),
        other => Value::null(other),
    }
}

pub fn answer(method: &str, message: Bytes) -> Option<Vec<u8>> {
    calls::log(&SCHEMA, "", method, &message);
    let kind =
        || SCHEMA.resource_type(Mode::Managed, &text_field(&message, 1).into()).unwrap().unwrap();
    let state = |value: &Value| of(1, of(1, msgpack::encode(value, &kind().block.ty).unwrap()));
    let answer = match method {
        "GetSchema" => Message(SCHEMA_BYTES.clone()),
        "PrepareProviderConfig"
        | "ValidateResourceTypeConfig"
        | "GetFunctions"
        | "Check"
        | "Stop" => Message::default(),
        "Configure" | "PlanResourceChange" => {
            Message(call(&std::env::var(SOCKET).unwrap(), method, &message)?.into())
        }
        "UpgradeResourceState" => {
            state(&json::decode(&text_field(&field(&message, 3), 1), &kind().block.ty).unwrap())
        }
        "ReadResource" => of(1, field(&message, 2)).with(3, field(&message, 3)),
        "ApplyResourceChange" => state(&value_at(&message, 3, &kind()).with_unknowns_as(made_up))
            .with(2, field(&message, 5)),
        "Shutdown" => std::process::exit(0),
        _ => return None,
    };
    Some(answer.0)
}
