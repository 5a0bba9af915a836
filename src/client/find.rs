//! `sluice find`.

use serde_json::{Value, json};

use super::remote::{Remote, text};

#[derive(clap::Args)]
pub struct Find {
    /// The start of an id, an ARN, a name, a type or an address
    text: String,
    /// Search only this repository, given as owner/name
    #[arg(long)]
    repo: Option<String>,
    /// The greatest number of resources to list
    #[arg(short = 'n', long, default_value = "50", value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    #[command(flatten)]
    remote: Remote,
}

impl Find {
    pub async fn run(self) -> anyhow::Result<()> {
        let search =
            json!({"q": self.text, "repo": self.repo.unwrap_or_default(), "limit": self.limit});
        let found = self.remote.call(self.remote.get("resources").query(&search)).await?;
        let resources = found["items"].as_array().map_or(&[][..], Vec::as_slice);
        let heading =
            ["REPO", "PROJECT", "ADDRESS", "ID", "NAME", "MADE BY RUN", "LAST CHANGED BY RUN"];
        self.remote.print_list(resources, heading, |resource| {
            let [repo, project, address, id, name, made] =
                ["repo", "project", "address", "id", "name", "created_by"]
                    .map(|field| text(&resource[field]));
            [repo, project, address, id, name, made, text(&resource["changed_by"][0])]
        })?;
        if found["has_more"] == Value::Bool(true) {
            eprintln!("More may match. Type more of the text, or raise --limit.");
        }
        Ok(())
    }
}
