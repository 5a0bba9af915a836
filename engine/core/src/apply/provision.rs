//! The `local-exec` provisioner.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use sluice_engine_module::Provisioner;
use sluice_engine_schema::{BlockSchema, Field};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{Type, Value};

use crate::instance_op::InstanceOp;
use crate::walk::EvalScope;
use crate::{EngineResult, OperationControl, ProgressEvent};

const LINE_BYTES: u64 = 64 << 10;
const LAST_LINES: usize = 20;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

static SCHEMA: LazyLock<BlockSchema> = LazyLock::new(|| {
    BlockSchema::new([
        Field::required("command", Type::String),
        Field::optional("interpreter", Type::list(Type::String)),
        Field::optional("working_dir", Type::String),
        Field::optional("environment", Type::map(Type::String)),
        Field::optional("quiet", Type::Bool),
    ])
});

pub fn decode_provisioner(provisioner: &Provisioner, scope: &EvalScope) -> EngineResult<Value> {
    SCHEMA.decode(&provisioner.body, scope)
}

pub fn provision(op: &InstanceOp, provisioner: &Provisioner, scope: &EvalScope) -> EngineResult {
    let config = decode_provisioner(provisioner, scope)?;
    let is_secret = !config.deep_marks().is_empty();
    let field = |name| config.get(name).expect("the schema has the field");
    let mut words = Vec::from_iter(field("interpreter").parts().filter_map(Value::as_str));
    if words.is_empty() {
        words.extend(["/bin/sh", "-c"]);
    }
    words.extend(field("command").as_str().filter(|command| !command.is_empty()));
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).envs(
        field("environment")
            .entries()
            .iter()
            .filter_map(|(name, value)| Some((&**name, value.as_str()?))),
    );
    if let Some(dir) = field("working_dir").as_str().filter(|dir| !dir.is_empty()) {
        command.current_dir(dir);
    }
    let report_progress = |line: &str| op.report(ProgressEvent::ProvisionOutput(line), None);
    op.report(ProgressEvent::ProvisionStart, None);
    match field("quiet").as_bool() {
        _ if is_secret => report_progress("(output suppressed due to sensitive value in config)"),
        Some(true) => report_progress("Executing: Suppressed by quiet=true"),
        _ => report_progress(&format!("Executing: {words:?}")),
    }
    let mut last = VecDeque::new();
    let mut on_line = |line: String| {
        if !is_secret {
            report_progress(&line);
            last.push_back(line);
            last.drain(..last.len().saturating_sub(LAST_LINES));
        }
    };
    let detail = match field("command").as_str().unwrap_or_default() {
        "" => "The command is empty.".to_owned(),
        _ => match execute(command, op.control, &mut on_line) {
            Ok(status) if status.success() => {
                op.report(ProgressEvent::ProvisionComplete, None);
                return Ok(());
            }
            Ok(status) => {
                format!("The command failed ({status}).\n\n{}", Vec::from(last).join("\n"))
            }
            Err(why) => format!("The command cannot be run: {why}."),
        },
    };
    op.report(ProgressEvent::ProvisionErrored, None);
    let error = op.error("local-exec provisioner error", detail.trim_end()).at(provisioner.span);
    if provisioner.may_fail && !op.control.is_stopping() {
        op.control.warn(error)
    } else {
        return Err(Vec::<Diagnostic>::from(error));
    }
    Ok(())
}

/// Runs `command`, and passes on each line of its output. Processes that the command leaves in the
/// background are not waited for.
fn execute(
    mut command: Command,
    control: &OperationControl,
    on_line: &mut dyn FnMut(String),
) -> io::Result<ExitStatus> {
    let (reader, writer) = io::pipe()?;
    let (send, lines) = sync_channel(LAST_LINES);
    let mut child =
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);
    std::thread::spawn(move || {
        let mut reader = BufReader::new(reader);
        let mut line = Vec::new();
        while (&mut reader)
            .take(LINE_BYTES)
            .read_until(b'\n', &mut line)
            .is_ok_and(|length| length > 0)
        {
            _ = send.send(String::from_utf8_lossy(&line).trim_end().to_owned());
            line.clear();
        }
    });
    loop {
        if control.is_stopping() {
            child.kill()?;
        }
        match lines.recv_timeout(POLL_INTERVAL) {
            Ok(line) => on_line(line),
            Err(RecvTimeoutError::Timeout) if child.try_wait()?.is_none() => {}
            Err(_) => return child.wait(),
        }
    }
}
