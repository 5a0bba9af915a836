//! Findings, policies, drift, tests, and work on a state.

mod drift;
mod encryption;
mod findings;
mod handover;
mod policies;
mod repairs;
mod scanners;
mod testing;

use serde_json::{Value, json};

use crate::harness::*;

const AWS: &str = "provider \"aws\" {\n  skip_metadata_api_check = true\n}\n";

/// A database that moto makes at once. `each` is its `count` or its `for_each`, if any.
fn table(each: &str, name: &str) -> String {
    format!(
        r#"resource "aws_dynamodb_table" "main" {{
  {each}
  name         = {name}
  billing_mode = "PAY_PER_REQUEST"
  hash_key     = "id"
  attribute {{
    name = "id"
    type = "S"
  }}
}}
"#
    )
}

async fn put_order(moto: &Moto, table: &str) {
    moto.dynamodb("PutItem", json!({"TableName": table, "Item": {"id": {"S": "order 1"}}})).await;
}

async fn count_orders(moto: &Moto, table: &str) -> Value {
    moto.dynamodb("Scan", json!({"TableName": table})).await["Count"].clone()
}

/// What a person would copy from the first code block of that language.
fn copy_block(summary: &str, language: &str) -> String {
    let lines = summary
        .lines()
        .map(|line| line.strip_prefix('>').map_or(line, |it| it.strip_prefix(' ').unwrap_or(it)));
    let block = lines.skip_while(|line| *line != format!("```{language}")).skip(1);
    block.take_while(|line| *line != "```").map(|line| format!("{line}\n")).collect()
}

async fn run_page(rig: &Rig, run: &Value) -> String {
    Visitor::signed_in(rig, READER)
        .await
        .page(&format!("/runs/{}", run["id"].as_str().unwrap()))
        .await
}
