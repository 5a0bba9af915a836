//! The statements of an AWS policy document, in a form that ignores how they are written.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use sluice_model::text::wildcard_match;

use crate::review::access::is_among;
use crate::review::access::network::is_public;

/// AWS accepts no policy near this size. The limit bounds the work of comparing statements in pairs.
const MAX_BYTES: usize = 64 * 1024;

/// The condition keys that say who calls or from where, which a stranger cannot choose.
const CALLER_KEYS: &str = "aws:source* aws:vpc* aws:principalarn aws:principalaccount \
    aws:principalorg* aws:principalservicename* aws:principalisawsservice aws:userid \
    aws:username kms:calleraccount s3:dataaccesspoint* sts:externalid sns:endpoint \
    elasticfilesystem:accessedviamounttarget vpc-lattice-svcs:source*";

/// The value of `Action`, `Resource` or `Principal`, or of its opposite with `Not`.
#[derive(PartialEq, Eq, Hash)]
pub struct Names {
    pub listed: BTreeSet<String>,
    pub is_negated: bool,
    /// What names are compared with. Actions are in lower case here.
    patterns: BTreeSet<String>,
    ignores_case: bool,
}

/// One name of a list, or all that a negated list leaves.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part<'a> {
    One(&'a str),
    AllBut(&'a Names),
}

#[derive(PartialEq, Eq, Hash)]
pub struct Statement {
    pub allows: bool,
    pub actions: Names,
    pub resources: Names,
    pub principals: Names,
    /// The keys of the conditions that can fail, in lower case.
    pub conditions: BTreeSet<String>,
    /// The same keys, as they are written.
    pub condition_names: BTreeSet<String>,
    /// Whether a condition holds only for certain callers.
    is_for_some: bool,
    /// Whether a condition holds for all but certain callers.
    is_for_strangers: bool,
}

/// None if `text` is not a policy document.
pub fn parse(text: &str) -> Option<Vec<Statement>> {
    // A document from `aws_iam_policy_document` is largely indentation, which AWS does not count.
    if text.bytes().filter(|byte| !byte.is_ascii_whitespace()).count() > MAX_BYTES {
        return None;
    }
    let document: Json = serde_json::from_str(text).ok()?;
    Some(items(document.get("Statement")?).iter().filter_map(Statement::read).collect())
}

/// A policy may have one item in place of a list.
fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice)
}

impl Names {
    fn read(statement: &Json, key: &str) -> Self {
        let negated = statement.get(format!("Not{key}"));
        let json = negated.unwrap_or(&statement[key]);
        let lists = json.as_object().map_or(vec![json], |by_type| by_type.values().collect());
        let listed = lists.into_iter().flat_map(items).filter_map(Json::as_str);
        let mut listed = BTreeSet::from_iter(listed.map(|name| account(name).to_owned()));
        if listed.is_empty() {
            // A trust policy has no resource, and an identity's policy no principal.
            listed.insert(String::new());
        }
        let ignores_case = key == "Action";
        let fold = |name: &String| if ignores_case { name.to_lowercase() } else { name.clone() };
        let patterns = listed.iter().map(fold).collect();
        Self { listed, is_negated: negated.is_some(), patterns, ignores_case }
    }

    pub fn parts(&self) -> Vec<Part<'_>> {
        if self.is_negated {
            return vec![Part::AllBut(self)];
        }
        self.listed.iter().map(|name| Part::One(name)).collect()
    }

    /// Whether all that `part` stands for is among these names.
    pub fn cover(&self, part: Part) -> bool {
        match part {
            Part::One(name) => {
                let name = if self.ignores_case { name.to_lowercase() } else { name.to_owned() };
                let mut patterns = self.patterns.iter();
                if self.is_negated {
                    return !patterns
                        .any(|it| wildcard_match(it, &name) || wildcard_match(&name, it));
                }
                self.patterns.contains(&name) || patterns.any(|it| wildcard_match(it, &name))
            }
            Part::AllBut(others) if self.is_negated => self.patterns.iter().all(|left_out| {
                others.patterns.iter().any(|pattern| wildcard_match(pattern, left_out))
            }),
            Part::AllBut(_) => self.patterns.contains("*"),
        }
    }

    pub fn overlap(&self, other: &Self) -> bool {
        let within = |a: &Self, b: &Self| a.parts().into_iter().any(|part| b.cover(part));
        within(self, other) || within(other, self)
    }
}

/// AWS stores an account's number as the ARN of its root.
fn account(name: &str) -> &str {
    let root = name.strip_suffix(":root").and_then(|arn| arn.split_once(":iam::"));
    root.map_or(name, |(_, number)| number)
}

impl Statement {
    pub fn read(json: &Json) -> Option<Self> {
        let mut statement = Self {
            allows: json["Effect"].as_str()?.eq_ignore_ascii_case("Allow"),
            actions: Names::read(json, "Action"),
            resources: Names::read(json, "Resource"),
            principals: Names::read(json, "Principal"),
            conditions: BTreeSet::new(),
            condition_names: BTreeSet::new(),
            is_for_some: false,
            is_for_strangers: false,
        };
        for (operator, keys) in json["Condition"].as_object().into_iter().flatten() {
            for (key, values) in keys.as_object().into_iter().flatten() {
                statement.add_condition(operator, key, items(values))?;
            }
        }
        Some(statement)
    }

    /// None if the condition excepts everyone, so that the statement never applies.
    fn add_condition(&mut self, operator: &str, name: &str, values: &[Json]) -> Option<()> {
        let is_negated = operator.contains("Not");
        let admits_all = |value| {
            (operator.contains("Like") && value == "*")
                || (operator.contains("IpAddress") && is_public(value))
        };
        // `StringNotLike` with `*` still holds for a request that lacks the key.
        if !operator.contains("NotLike") && values.iter().filter_map(Json::as_str).any(admits_all) {
            return (!is_negated).then_some(());
        }
        let key = name.to_lowercase();
        if is_among(&key, CALLER_KEYS) {
            // These operators also hold for a request that lacks the key.
            let is_lax = is_among(operator, "*IfExists ForAllValues:* Null");
            self.is_for_some |= !is_negated && !is_lax;
            self.is_for_strangers |= is_negated;
        }
        self.conditions.insert(key);
        self.condition_names.insert(name.to_owned());
        Some(())
    }

    fn names_everyone(&self) -> bool {
        self.principals.is_negated || self.principals.listed.contains("*")
    }

    /// Whether it allows `action` to anyone, and no `Deny` in `policy` keeps strangers out.
    pub fn makes_public(&self, action: Part, policy: &[&Self]) -> bool {
        let keeps_out = |deny: &&Self| {
            !deny.allows
                && deny.names_everyone()
                && (deny.is_for_strangers || deny.principals.is_negated)
                && deny.actions.cover(action)
                && self.resources.parts().into_iter().all(|part| deny.resources.cover(part))
        };
        self.allows && self.names_everyone() && !self.is_for_some && !policy.iter().any(keeps_out)
    }
}
