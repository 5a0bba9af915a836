//! How each scanner is called, and how it tells that it has failed.

use sluice_config::ScannedCode;
use sluice_model::scanners::{Program, Scanner};
use sluice_plan::scanners::{SarifResult, parse_sarif};

use super::copy::{CodeCopy, REPO};
use crate::environment::Variables;
use crate::planning::tool::{Answer, Call, Printed};

const TFLINT_FLAGS: &str = "--format=sarif --force --no-color --call-module-type=local";
const TRIVY_FLAGS: &str = "config --format=sarif --exit-code=0 --misconfig-scanners=terraform \
    --skip-check-update --skip-version-check --disable-telemetry";
const CHECKOV_FLAGS: &str = "--directory . --framework terraform terraform_json --output sarif \
    --skip-download --soft-fail --quiet --compact";
const CHECKOV_OUTPUT: &str = "results_sarif.sarif";
const CHECKOV_VARIABLES: [(&str, &str); 5] = [
    ("CKV_SKIP_PACKAGE_UPDATE_CHECK", "true"),
    // Without these three, Checkov passes over some code in silence.
    ("CKV_PARSE_ERROR_FAIL", "true"),
    ("CKV_IGNORE_HIDDEN_DIRECTORIES", "false"),
    ("CKV_IGNORED_DIRECTORIES", ""),
    // Its processes would need `/dev/shm`, which the sandbox closes.
    ("CHECKOV_PARALLELIZATION_TYPE", "none"),
];
/// Trivy has no flag that stops it from fetching modules. The sandbox refuses its connections, and
/// with a proxy and no `git` it does not look their hosts up either.
const TRIVY_VARIABLES: [(&str, &str); 3] =
    [("HTTP_PROXY", "http://127.0.0.1:0"), ("HTTPS_PROXY", "http://127.0.0.1:0"), ("PATH", "")];

pub fn calls<'a>(scanner: &'a Scanner, code: &ScannedCode, copy: &'a CodeCopy) -> Vec<Call<'a>> {
    let config = copy.config.display().to_string();
    let call = |flags: &str, more: Vec<String>, env: &[(&str, &str)], dir| Call {
        program: scanner.program.file_name(),
        args: [flags.split_whitespace().map(str::to_owned).collect(), more, scanner.args.clone()]
            .concat(),
        env: Variables::from_iter(env.iter().map(|&(name, value)| (name.into(), value.into()))),
        dir,
        read: copy.root(),
        home: copy.home(),
    };
    let var_files = code.var_files.iter();
    match &scanner.program {
        // In a module that is called, TFLint reports only what the call's arguments cause.
        Program::Tflint => {
            let in_module = |dir: &String| {
                let mut args = vec![format!("--chdir=./{dir}"), format!("--config={config}")];
                let names = var_files.clone().filter_map(|path| path.rsplit('/').next());
                let names = names.filter(|_| *dir == code.dir);
                args.extend(names.map(|name| format!("--var-file={name}")));
                call(TFLINT_FLAGS, args, &[("TFLINT_DISABLE_VERSION_CHECK", "1")], copy.repo())
            };
            code.modules.iter().map(in_module).collect()
        }
        Program::Trivy => {
            let mut args = vec![format!("--config={config}"), ".".to_owned()];
            args.extend(var_files.map(|path| format!("--tf-vars={REPO}/{path}")));
            vec![call(TRIVY_FLAGS, args, &TRIVY_VARIABLES, copy.above_repo())]
        }
        Program::Checkov => {
            let mut args = vec![format!("--output-file-path={}", copy.home().display())];
            args.extend(scanner.config.as_ref().map(|_| format!("--config-file={config}")));
            args.extend(var_files.map(|path| format!("--var-file={REPO}/{path}")));
            vec![call(CHECKOV_FLAGS, args, &CHECKOV_VARIABLES, copy.above_repo())]
        }
        Program::Other(_) => {
            let env = [("PROJECT_DIR", code.dir.as_str()), ("SCANNER_CONFIG", config.as_str())];
            vec![call("", Vec::new(), &env, copy.repo())]
        }
    }
}

pub fn results(scanner: &Scanner, printed: &Printed, copy: &CodeCopy) -> Answer<Vec<SarifResult>> {
    let parse = |json: &[u8]| parse_sarif(json).map_err(|why| printed.failure(&why));
    match (&scanner.program, printed.code) {
        // Trivy logs a file that it cannot parse, and goes on without it.
        (Program::Trivy, 0) if printed.stderr.contains("Error parsing file") => {
            Err(printed.failure("it could not parse a file"))
        }
        (Program::Checkov, 0) => match copy.read_output(CHECKOV_OUTPUT) {
            Ok(json) => parse(&json),
            Err(error) => Err(printed.failure(&format!("it wrote no SARIF: {error}"))),
        },
        (_, 0) => parse(&printed.stdout),
        // TFLint prints its own errors as results.
        (Program::Tflint, _) => {
            let errors = parse_sarif(&printed.stdout).unwrap_or_default();
            let lines = errors.iter().map(|SarifResult { result, .. }| {
                format!("\n{} {}", result.location().unwrap_or_default(), result.message)
            });
            Err(printed.exit_failure() + &String::from_iter(lines))
        }
        (Program::Checkov, _) => {
            Err(format!("{}\n{}", printed.exit_failure(), String::from_utf8_lossy(&printed.stdout)))
        }
        // Many programs exit with an error to say that they have results.
        (Program::Other(_), ..126) => parse_sarif(&printed.stdout)
            .ok()
            .filter(|results| !results.is_empty())
            .ok_or_else(|| printed.exit_failure()),
        _ => Err(printed.exit_failure()),
    }
}
