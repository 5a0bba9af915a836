//! Buckets, and other things that can be given to everyone.

use serde_json::{Value, json};

use super::case::{Case, changed, created, destroyed, with};
use super::{UNKNOWN, document};

pub fn cases() -> Vec<Case> {
    let acl = |bucket: &str, acl: &str| json!({"bucket": bucket, "acl": acl});
    let grantee = json!({"type": "Group", "uri": "http://acs.amazonaws.com/groups/global/AuthenticatedUsers"});
    let grants =
        json!([{"owner": [{"id": "me"}], "grant": [{"permission": "READ", "grantee": [grantee]}]}]);
    let block = |bucket: &str| json!({"bucket": bucket, "block_public_acls": true, "block_public_policy": true, "ignore_public_acls": true, "restrict_public_buckets": true});
    let policy = |bucket: &str, statements: &[Value]| json!({"bucket": bucket, "policy": document(statements)});
    let anyone = || json!({"Principal": "*"});
    let when = |condition| json!({"Principal": {"AWS": "*"}, "Condition": condition});
    let from = |range: &str| when(json!({"IpAddress": {"aws:SourceIp": range}}));
    let fence = || {
        with(
            &when(json!({"StringNotEquals": {"aws:SourceVpce": "vpce-1"}})),
            json!({"Effect": "Deny", "Action": "s3:*"}),
        )
    };
    let permission = |name: &str, edits| {
        with(
            &json!({"function_name": name, "action": "lambda:InvokeFunction", "principal": "*"}),
            edits,
        )
    };
    vec![
        changed("aws_s3_bucket_acl.read", acl("a", "private"), acl("a", "public-read")).says("grants `READ` to anyone"),
        changed("aws_s3_bucket_acl.write", acl("b", "public-read"), acl("b", "public-read-write")).says("grants `WRITE` to anyone"),
        changed("aws_s3_bucket_acl.less", acl("c", "public-read-write"), acl("c", "public-read")),
        created("aws_s3_bucket_acl.grant", json!({"bucket": "d", "access_control_policy": grants})).says("grants `READ` to any AWS account"),
        created("aws_s3_bucket_acl.secret", acl("e", "${sensitive(\"public-read-write\")}")).says("grants `(sensitive)` to anyone"),
        created("aws_s3_bucket_acl.unknown", acl("f", UNKNOWN)),
        changed("aws_s3_bucket_public_access_block.off", block("g"), json!({"block_public_policy": false}))
            .says("turns off the block on public access (`block_public_policy`)"),
        created("aws_s3_bucket_public_access_block.made_off", with(&block("h"), json!({"ignore_public_acls": null})))
            .says("turns off the block on public access (`ignore_public_acls`)"),
        destroyed("aws_s3_bucket_public_access_block.gone", block("i"))
            .says("is destroyed, which turns off the block on public access"),
        destroyed("aws_s3_bucket_public_access_block.skipped", with(&block("j"), json!({"skip_destroy": true}))),
        destroyed("aws_s3_bucket_public_access_block.old_name", block("k")),
        created("aws_s3_bucket_public_access_block.new_name", block("k")),
        destroyed("aws_s3_bucket_public_access_block.with_bucket", block("emptied")),
        destroyed("aws_s3_bucket_policy.with_bucket", policy("emptied", &[fence()])),
        destroyed("aws_s3_bucket.emptied", json!({"bucket": "emptied"})),
        created("aws_s3_bucket_policy.anyone", policy("l", &[anyone()])).says("allows `s3:GetObject` to anyone"),
        created("aws_s3_bucket_policy.tls", policy("m", &[when(json!({"Bool": {"aws:SecureTransport": true}}))]))
            .says("allows `s3:GetObject` to anyone"),
        changed("aws_s3_bucket_policy.everywhere", policy("n", &[from("203.0.113.0/24")]), policy("n", &[from("0.0.0.0/0")]))
            .says("allows `s3:GetObject` to anyone"),
        changed("aws_s3_bucket_policy.write", policy("o", &[anyone()]), policy("o", &[json!({"Principal": "*", "Action": ["s3:GetObject", "s3:PutObject"]})]))
            .says("allows `s3:PutObject` to anyone"),
        changed("aws_s3_bucket_policy.still", policy("p", &[anyone()]), policy("p", &[json!({"Principal": {"AWS": ["*"]}, "Resource": "arn:aws:s3:::shop/www/*"})])),
        created("aws_s3_bucket_policy.organization", policy("q", &[when(json!({"StringEquals": {"aws:PrincipalOrgID": "o-1"}}))])),
        created("aws_s3_bucket_policy.fenced", policy("r", &[anyone(), fence()])),
        created("aws_vpc_endpoint_policy.default", json!({"vpc_endpoint_id": "vpce-1", "policy": document(&[anyone()])})),
        created("aws_iam_role.anyone", json!({"assume_role_policy": document(&[json!({"Principal": {"AWS": "*"}, "Action": "sts:AssumeRole", "Resource": null})])}))
            .says("allows `sts:AssumeRole` to anyone"),
        created("aws_lambda_permission.anyone", permission("a", json!({}))).says("lets anyone call the function (`principal = *`)"),
        created("aws_lambda_permission.limited", permission("b", json!({"source_arn": UNKNOWN}))),
        created("aws_ami_launch_permission.all", json!({"image_id": "ami-1", "group": "all"})).says("is shared with every AWS account (`group = all`)"),
        created("aws_ami_launch_permission.one", json!({"image_id": "ami-2", "account_id": "123456789012"})),
        created("aws_db_snapshot.all", json!({"db_instance_identifier": "db", "db_snapshot_identifier": "a", "shared_accounts": ["all"]}))
            .says("is shared with every AWS account (`shared_accounts = all`)"),
        created("aws_db_cluster_snapshot.all", json!({"db_cluster_identifier": "db", "db_cluster_snapshot_identifier": "a", "shared_accounts": ["all"]}))
            .says("is shared with every AWS account (`shared_accounts = all`)"),
    ]
}
