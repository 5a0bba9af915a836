//! The objects in an S3 bucket.

use http::Request;
use serde::Deserialize;
use sluice_net::{Failure, succeeded};

use super::AwsService;
use crate::in_query;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    #[serde(default)]
    contents: Vec<ListedObject>,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedObject {
    key: String,
}

impl AwsService {
    /// The keys that start with `prefix`, without it.
    pub fn list_objects(&self, bucket_url: &str, prefix: &str) -> Result<Vec<String>, Failure> {
        let (mut keys, mut page) = (Vec::new(), String::new());
        loop {
            let url = format!("{bucket_url}/?{page}list-type=2&prefix={}", in_query(prefix));
            let body = succeeded(self.send(Request::get(url), Vec::new())?)?;
            let listing: Listing = quick_xml::de::from_reader(&body[..])?;
            let found = listing.contents.iter().filter_map(|it| it.key.strip_prefix(prefix));
            keys.extend(found.map(str::to_owned));
            let Some(token) = listing.next_continuation_token else { return Ok(keys) };
            page = format!("continuation-token={}&", in_query(&token));
        }
    }
}
