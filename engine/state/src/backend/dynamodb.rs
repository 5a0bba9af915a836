//! The DynamoDB table that holds the locks and the digests of states in S3.

use serde_json::{Value, json};
use sluice_engine_cloud::aws::{AwsService, ServiceError};

use super::{BackendResult, check_holder, not_held};
use crate::LockInfo;

pub struct DynamoTable {
    pub service: AwsService,
    pub name: String,
    /// The bucket and the key of the state.
    pub path: String,
}

impl DynamoTable {
    fn call(&self, action: &str, mut request: Value) -> BackendResult<Value> {
        request["TableName"] = self.name.as_str().into();
        self.service.call(&format!("DynamoDB_20120810.{action}"), "1.0", &request)
    }

    fn get(&self, id: &str, attribute: &str) -> BackendResult<Option<String>> {
        let request = json!({ "Key": { "LockID": { "S": id } }, "ConsistentRead": true });
        Ok(self.call("GetItem", request)?["Item"][attribute]["S"].as_str().map(str::to_owned))
    }

    pub fn holder(&self) -> BackendResult<Option<LockInfo>> {
        Ok(self.get(&self.path, "Info")?.map(|info| LockInfo::parse(info.as_bytes())))
    }

    pub fn lock(&self, info: &LockInfo) -> BackendResult<Option<LockInfo>> {
        let request = json!({
            "Item": { "LockID": { "S": self.path }, "Info": { "S": info.json() } },
            "ConditionExpression": "attribute_not_exists(LockID)",
        });
        match self.call("PutItem", request) {
            Err(why) if ServiceError::has_type(&why, "ConditionalCheckFailedException") => {
                Ok(Some(self.holder()?.unwrap_or_default()).filter(|holder| holder.id != info.id))
            }
            put => put.map(|_| None),
        }
    }

    pub fn unlock(&self, info: &LockInfo) -> BackendResult<()> {
        let holder =
            self.get(&self.path, "Info")?.ok_or_else(|| not_held("the table holds no lock"))?;
        check_holder(&LockInfo::parse(holder.as_bytes()), info)?;
        let request = json!({
            "Key": { "LockID": { "S": self.path } },
            "ConditionExpression": "Info = :info",
            "ExpressionAttributeValues": { ":info": { "S": holder } },
        });
        self.call("DeleteItem", request).map(drop)
    }

    pub fn digest_id(&self) -> String {
        format!("{}-md5", self.path)
    }

    pub fn digest(&self) -> BackendResult<Option<String>> {
        self.get(&self.digest_id(), "Digest")
    }

    /// Sets or removes the state's digest. Setting one requires that there is none, so that a call
    /// that arrives late replaces no newer digest.
    pub fn set_digest(&self, digest: Option<String>) -> BackendResult<()> {
        let id = json!({ "S": self.digest_id() });
        let response = match digest {
            Some(digest) => self.call(
                "PutItem",
                json!({
                    "Item": { "LockID": id, "Digest": { "S": digest } },
                    "ConditionExpression": "attribute_not_exists(LockID)",
                }),
            ),
            None => self.call("DeleteItem", json!({ "Key": { "LockID": id } })),
        };
        response.map(drop)
    }
}
