//! Encryption and deletion protection.

use serde_json::json;

use super::case::{Case, changed, created, destroyed};
use super::{UNKNOWN, database};

pub fn encryption() -> Vec<Case> {
    let bucket = |name: &str, algorithm: &str| json!({"bucket": name, "rule": [{"apply_server_side_encryption_by_default": [{"sse_algorithm": algorithm}]}]});
    let queue = |name: &str| json!({"name": name, "sqs_managed_sse_enabled": true});
    vec![
        changed(
            "aws_db_instance.plain",
            database(json!({"storage_encrypted": true})),
            json!({"storage_encrypted": null}),
        )
        .says("turns off encryption (`storage_encrypted`)"),
        created("aws_db_instance.never", database(json!({"storage_encrypted": false}))),
        destroyed(
            "aws_db_instance.gone",
            database(json!({"storage_encrypted": true, "deletion_protection": true})),
        ),
        destroyed("aws_ebs_encryption_by_default.gone", json!({"enabled": true}))
            .says("is destroyed, which turns off encryption"),
        destroyed("aws_s3_bucket_server_side_encryption_configuration.kms", bucket("x", "aws:kms"))
            .says("is destroyed, which turns off encryption with your own key"),
        // This is what S3 falls back to.
        destroyed("aws_s3_bucket_server_side_encryption_configuration.aes", bucket("y", "AES256")),
        changed("aws_sqs_queue.plain", queue("plain"), json!({"sqs_managed_sse_enabled": false}))
            .says("turns off encryption (`sqs_managed_sse_enabled`)"),
        changed(
            "aws_sqs_queue.own_key",
            queue("own"),
            json!({"sqs_managed_sse_enabled": null, "kms_master_key_id": "alias/a"}),
        ),
        changed(
            "aws_sns_topic.plain",
            json!({"kms_master_key_id": "alias/a"}),
            json!({"kms_master_key_id": null}),
        )
        .says("turns off encryption (`kms_master_key_id`)"),
        changed(
            "aws_sns_topic.new_key",
            json!({"kms_master_key_id": "alias/a"}),
            json!({"kms_master_key_id": UNKNOWN}),
        ),
    ]
}

pub fn deletion() -> Vec<Case> {
    let protected = |is_on| database(json!({"deletion_protection": is_on}));
    vec![
        changed("aws_db_instance.bare", protected(true), protected(false))
            .says("turns off deletion protection (`deletion_protection`)"),
        changed("aws_db_instance.left_out", protected(true), json!({"deletion_protection": null}))
            .says("turns off deletion protection (`deletion_protection`)"),
        changed(
            "aws_cognito_user_pool.bare",
            json!({"name": "users", "deletion_protection": "ACTIVE"}),
            json!({"deletion_protection": "INACTIVE"}),
        )
        .says("turns off deletion protection (`deletion_protection`)"),
        changed("aws_db_instance.guarded", protected(false), protected(true)),
        changed(
            "aws_db_instance.undecided",
            protected(true),
            json!({"deletion_protection": UNKNOWN}),
        ),
        created("aws_db_instance.scratch", protected(false)),
    ]
}
