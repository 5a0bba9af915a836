//! Builds URLs. Links within the site are relative to its root, which a proxy may put under a
//! prefix.

use axum::http::Uri;
use sluice_reconcile::comment::page_path;
use sluice_store::api::MrItem;
use url::form_urlencoded;
use uuid::Uuid;

/// The path of `SLUICE_URL`, with no slash at the end.
pub fn root(site: &str) -> &str {
    site.match_indices('/').nth(2).map_or("", |(at, _)| &site[at..])
}

pub fn with_query<K: AsRef<str>, V: AsRef<str>>(
    path: &str,
    pairs: impl IntoIterator<Item = (K, V)>,
) -> String {
    let filled = pairs.into_iter().filter(|(_, value)| !value.as_ref().is_empty());
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(filled).finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub fn replacing(uri: &Uri, name: &str, value: &str) -> String {
    let others = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        .filter(|pair| pair.0 != name);
    with_query(uri.path().trim_start_matches('/'), others.chain([(name.into(), value.into())]))
}

pub fn with(path: &str, name: &str, value: &str) -> String {
    with_query(path, [(name, value)])
}

pub fn of_project(path: &str, repo: &str, project: &str) -> String {
    with_query(path, [("repo", repo), ("project", project)])
}

pub fn of_mr(path: &str, mr: &MrItem) -> String {
    let number = mr.merge_request.map(|number| number.to_string()).unwrap_or_default();
    with_query(path, [("repo", mr.repo.clone()), ("merge_request", number)])
}

/// The merge request's page. Runs that have no merge request have only their list.
pub fn page_of(mr: &MrItem) -> String {
    mr.merge_request.map_or_else(|| of_mr("runs", mr), |number| page_path(mr.repo_id, number))
}

/// A run's page, with one resource of its plan open.
pub fn of_resource(run: &Uuid, address: &str) -> String {
    with(&format!("runs/{run}"), "resource", address) + "#plan"
}

/// The merge request's URL on the forge. The forge supplies it, so only http and https are trusted.
pub fn on_forge(mr: &MrItem) -> String {
    let url = &mr.merge_request_url;
    if url.starts_with("https://") || url.starts_with("http://") {
        url.clone()
    } else {
        of_mr("runs", mr)
    }
}

/// Returns `next` if it is a path of this site, and otherwise the home page. Browsers read a
/// backslash as a slash, and drop tabs and line breaks.
pub fn within_site(next: Option<&str>) -> &str {
    let is_plain = |path: &&str| {
        path.len() <= 1_000 && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    next.filter(is_plain)
        .filter(|path| path.starts_with('/') && !path.starts_with("//") && !path.contains("/."))
        .unwrap_or("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_in_leads_only_within_the_site() {
        assert_eq!(within_site(Some("/runs?repo=a%2Fb")), "/runs?repo=a%2Fb");
        for other in [
            "https://example.test",
            "//example.test",
            "/\\example.test",
            "/\t/example.test",
            "/..//example.test",
            "runs",
            "",
        ] {
            assert_eq!(within_site(Some(other)), "/", "{other}");
        }
    }

    #[test]
    fn the_root_is_the_path_of_the_site() {
        assert_eq!(
            (root("https://example.test"), root("http://example.test:1/tools/sluice")),
            ("", "/tools/sluice")
        );
    }

    #[test]
    fn a_parameter_is_replaced_and_the_rest_are_kept() {
        let uri = "/runs?repo=a%26b&cursor=1&kind=".parse().unwrap();
        assert_eq!(replacing(&uri, "cursor", "2"), "runs?repo=a%26b&cursor=2");
        assert_eq!(replacing(&uri, "cursor", ""), "runs?repo=a%26b");
    }
}
