//! Tests that need no installed engine. The others are in `plan_engines`.

mod access;
mod cost;
mod differences;
mod logs;
mod masking;
mod old_text;
mod parsing;
mod plan_role;
mod pulumi;
mod redaction;
mod scanners;
mod shapes;
mod states;
mod support;
