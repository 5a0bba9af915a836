//! The objects in a bucket of Cloud Storage.

use http::Request;
use serde::Deserialize;
use sluice_net::{Failure, succeeded};

use crate::{CloudClient, in_query};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    #[serde(default)]
    items: Vec<ListedObject>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct ListedObject {
    name: String,
}

/// The names that start with `prefix`, without it. Those that then hold `delimiter` are left out.
pub fn list_objects(
    client: &CloudClient,
    objects_url: &str,
    prefix: &str,
    delimiter: Option<&str>,
) -> Result<Vec<String>, Failure> {
    let mut query = format!("prefix={}", in_query(prefix));
    query.extend(delimiter.map(|delimiter| format!("&delimiter={}", in_query(delimiter))));
    let (mut names, mut page) = (Vec::new(), String::new());
    loop {
        let request = Request::get(format!("{objects_url}?{query}{page}"));
        let listing: Listing =
            serde_json::from_slice(&succeeded(client.send(request, Vec::new())?)?)?;
        let found = listing.items.iter().filter_map(|it| it.name.strip_prefix(prefix));
        names.extend(found.map(str::to_owned));
        let Some(token) = listing.next_page_token else { return Ok(names) };
        page = format!("&pageToken={}", in_query(&token));
    }
}
