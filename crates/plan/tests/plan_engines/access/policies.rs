//! Policy documents.

use serde_json::{Value, json};

use super::case::{Case, changed, created, destroyed, with};
use super::{UNKNOWN, document};

fn policy(statements: &[Value]) -> Value {
    json!({"policy": document(statements)})
}

/// The description changes too, since the provider drops a change that it finds equivalent.
fn edited(address: &'static str, before: &[Value], after: &[Value]) -> Case {
    changed(address, policy(before), with(&policy(after), json!({"description": "replaced"})))
}

pub fn cases() -> Vec<Case> {
    let read = || json!({});
    let action = |action: &str| json!({"Action": action});
    let everywhere = |action: &str| json!({"Action": action, "Resource": "*"});
    let deny = || json!({"Effect": "Deny", "Action": "s3:DeleteObject"});
    let mfa = || json!({"Condition": {"Bool": {"aws:MultiFactorAuthPresent": "true"}}});
    let tls_only = json!({"Effect": "Deny", "Principal": "*", "Action": "s3:*", "Condition": {"Bool": {"aws:SecureTransport": "false"}}});
    let root = json!({"Action": "kms:*", "Resource": "*", "Principal": {"AWS": "arn:aws:iam::111122223333:root"}});
    let on_role = |statements: &[Value]| with(&policy(statements), json!({"role": "deploy"}));
    let attached = |role: &str, name: &str| json!({"role": role, "policy_arn": format!("arn:aws:iam::aws:policy/{name}")});
    // No other case has this action, which is masked in the whole plan.
    let secret = format!("${{sensitive({:?})}}", document(&[action("glue:*")]));
    vec![
        created("aws_iam_policy.admin", policy(&[everywhere("*")])).says("allows every action on every resource"),
        edited("aws_iam_policy.wildcard", &[read()], &[action("s3:*")]).says("allows `s3:*`"),
        edited("aws_iam_policy.all_queues", &[json!({"Action": "sqs:SendMessage", "Resource": "arn:aws:sqs:eu-west-1:111122223333:a"})], &[everywhere("sqs:SendMessage")])
            .says("allows `sqs:SendMessage` on every resource"),
        created("aws_iam_policy.pass_role", policy(&[everywhere("iam:PassRole")])).says("allows `iam:PassRole` on every resource"),
        created("aws_iam_policy.not_action", policy(&[json!({"Action": null, "NotAction": "iam:*"})])).says("allows every action but `iam:*`"),
        edited("aws_iam_policy.turned", &[deny()], &[action("s3:DeleteObject")]).says("turns a `Deny` of `s3:DeleteObject` into an `Allow`"),
        edited("aws_iam_policy.undenied", &[action("s3:*"), deny()], &[action("s3:*")]).says("loses a `Deny` of `s3:DeleteObject`"),
        edited("aws_iam_policy.narrowed", &[deny()], &[with(&deny(), mfa())]).says("narrows a `Deny` of `s3:DeleteObject`"),
        edited("aws_iam_policy.no_mfa", &[mfa()], &[read()]).says("allows `s3:GetObject` without its condition on `aws:MultiFactorAuthPresent`"),
        created("aws_iam_policy.secret", json!({"policy": secret})).says("allows `(sensitive)`"),
        destroyed("aws_s3_bucket_policy.tls_only", with(&policy(&[tls_only]), json!({"bucket": "kept"}))).says("loses a `Deny` of `s3:*`"),
        created("aws_iam_role_policy_attachment.admin", attached("a", "AdministratorAccess"))
            .says("allows every action (`policy_arn = arn:aws:iam::aws:policy/AdministratorAccess`)"),
        created("aws_iam_role_policy_attachment.reader", attached("b", "ReadOnlyAccess")),
        edited("aws_iam_policy.rewritten", &[action("s3:*"), deny(), mfa()], &[mfa(), with(&deny(), json!({"Sid": "Keep"})), json!({"Action": ["S3:*"]})]),
        edited("aws_iam_policy.less", &[everywhere("*")], &[everywhere("s3:*")]),
        edited("aws_iam_policy.stricter", &[read(), deny()], &[mfa(), with(&deny(), action("s3:Delete*"))]),
        edited("aws_iam_policy.other_bucket", &[deny()], &[with(&deny(), json!({"Resource": "arn:aws:s3:::new/*"}))]),
        created("aws_iam_policy.ordinary", policy(&[read(), everywhere("ec2:Describe*"), everywhere("ecr:GetAuthorizationToken")])),
        changed("aws_iam_policy.unknown", policy(&[deny()]), json!({"policy": UNKNOWN})),
        destroyed("aws_iam_policy.unused", policy(&[read(), deny()])),
        created("aws_kms_key.default", policy(&[root])),
        destroyed("aws_iam_role_policy.whole", on_role(&[action("s3:*"), deny()])),
        created("aws_iam_role_policy.allows", on_role(&[action("s3:*")])),
        created("aws_iam_role_policy.denies", on_role(&[deny()])),
    ]
}
