//! The key provider `external`: a program that reads metadata, and prints a header and then keys.

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::runtime::Handle;

use super::{KeyResult, KeySource, bytes_at};
use crate::BlockSettings;

const MAGIC: &str = "OpenTofu-External-Key-Provider";
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct ExternalProgram {
    program: String,
    args: Vec<String>,
    runtime: Handle,
}

impl ExternalProgram {
    pub fn new(settings: &mut BlockSettings, runtime: &Handle) -> crate::Result<Self> {
        let mut command = settings.texts("command")?.into_iter();
        let program =
            command.next().ok_or_else(|| settings.invalid("command must name a program."))?;
        Ok(Self { program, args: command.collect(), runtime: runtime.clone() })
    }

    async fn output(&self, metadata: &Value) -> std::io::Result<std::process::Output> {
        let mut command = Command::new(&self.program);
        command
            .args(&self.args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        let mut input = child.stdin.take().expect("the input is a pipe");
        let text = metadata.to_string();
        // A program need not read its input.
        let write = async move { _ = input.write_all(text.as_bytes()).await };
        tokio::join!(write, child.wait_with_output()).1
    }

    /// Returns the JSON that follows the header. No error quotes that, since it holds keys.
    fn run(&self, metadata: &Value) -> KeyResult<Value> {
        let program = &self.program;
        let output = self
            .runtime
            .block_on(async { tokio::time::timeout(TIME_LIMIT, self.output(metadata)).await });
        let output = output
            .map_err(|_| format!("{program} has not ended in {} s", TIME_LIMIT.as_secs()))?
            .map_err(|why| format!("{program} cannot be run: {why}"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(
                format!("{program} has failed, with {}: {}", output.status, said.trim()).into()
            );
        }
        let mut printed = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        let header = printed.next().and_then(Result::ok).unwrap_or_default();
        if header["magic"] != MAGIC || header["version"] != 1 {
            return Err(
                format!("{program} does not start with the header of {MAGIC}, version 1").into()
            );
        }
        Ok(printed
            .next()
            .and_then(Result::ok)
            .ok_or(format!("{program} printed no JSON with keys"))?)
    }
}

impl KeySource for ExternalProgram {
    fn generate(&self, _: Option<&[u8]>) -> KeyResult<(Vec<u8>, Value)> {
        let printed = self.run(&Value::Null)?;
        let metadata = json!({ "external_data": printed["meta"]["external_data"] });
        Ok((bytes_at(&printed["keys"], "encryption_key")?, metadata))
    }

    fn recover(&self, metadata: &Value, _: Option<&[u8]>) -> KeyResult<Vec<u8>> {
        let metadata = if metadata["external_data"].is_null() { &Value::Null } else { metadata };
        bytes_at(&self.run(metadata)?["keys"], "decryption_key")
    }
}
