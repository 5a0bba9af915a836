//! The logins in `.netrc`, for archives over HTTP.

use url::Url;

use crate::{InstallResult, variable};

#[derive(Debug, Default, PartialEq)]
pub struct Login {
    pub name: String,
    pub password: String,
}

/// The login for the host of `url`, unless that has a user of its own.
pub fn login_for(url: &Url) -> InstallResult<Option<Login>> {
    let path = variable("NETRC").or_else(|| Some(variable("HOME")?.join(".netrc")));
    let Some(path) = path.filter(|path| path.is_file() && url.username().is_empty()) else {
        return Ok(None);
    };
    let text =
        std::fs::read_to_string(&path).map_err(|why| format!("{}: {why}", path.display()))?;
    Ok(find(&text, url.authority()))
}

/// The words of the file, without comments and macros. A macro ends at an empty line.
fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        for word in line.split_whitespace() {
            let is_value = matches!(words.last(), Some(&("login" | "password" | "account")));
            if !is_value && word == "macdef" {
                lines.find(|line| line.trim().is_empty());
                break;
            } else if !is_value && word.starts_with('#') {
                break;
            }
            words.push(word);
        }
    }
    words
}

/// The first entry for `host`, or else the default one, which comes last.
fn find(text: &str, host: &str) -> Option<Login> {
    let mut words = words(text).into_iter();
    let mut found: Option<Login> = None;
    while let Some(keyword) = words.next() {
        let value = if keyword == "default" { host } else { words.next().unwrap_or_default() };
        match (keyword, &mut found) {
            ("machine" | "default", Some(_)) => break,
            ("machine" | "default", None) => found = (value == host).then(Login::default),
            ("login", Some(login)) => login.name = value.to_owned(),
            ("password", Some(login)) => login.password = value.to_owned(),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_gets_its_own_entry_or_the_default() {
        let file = "# machine a.test login old\nmachine a.test login one password #1 # Ours.\n\
            macdef init\nmachine b.test login macro\n\nmachine b.test:8443\n  login two\n  \
            password default\ndefault login three\n";
        for (host, name, password) in
            [("a.test", "one", "#1"), ("b.test:8443", "two", "default"), ("b.test", "three", "")]
        {
            assert_eq!(
                find(file, host),
                Some(Login { name: name.into(), password: password.into() })
            );
        }
        assert_eq!(find("machine a.test login one", "b.test"), None);
    }
}
