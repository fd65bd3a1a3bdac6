use std::str::FromStr;

use serde::Deserialize;
use wildmatch::WildMatch;

/// An IAM identity policy, parsed from its JSON. It decides by action and resource; it knows no
/// condition keys, so a statement with a `Condition` allows nothing, and denies if it is a denial.
///
/// ```
/// let policy: kinesis_fanout::sim::Policy =
///     r#"{"Statement": [{"Effect": "Allow", "Action": "kinesis:List*", "Resource": "*"}]}"#.parse()?;
/// assert!(policy.allows("kinesis:ListShards", "arn:aws:kinesis:us-east-1:000000000000:stream/orders"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Policy(Vec<Statement>);

/// The text is not a [`Policy`].
#[derive(Debug, thiserror::Error)]
#[error(
    "it is not an IAM policy whose statements have only Sid, Effect, Action, Resource and Condition: {0}"
)]
pub struct InvalidPolicy(serde_json::Error);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Document {
    statement: OneOrMany<Statement>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Statement {
    #[serde(rename = "Sid")]
    _sid: Option<String>,
    effect: Effect,
    action: OneOrMany<String>,
    resource: OneOrMany<String>,
    condition: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
enum Effect {
    Allow,
    Deny,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a statement is malformed")]
enum OneOrMany<T> {
    Many(Vec<T>),
    One(T),
}

impl<T> OneOrMany<T> {
    fn as_slice(&self) -> &[T] {
        match self {
            Self::Many(many) => many,
            Self::One(one) => std::slice::from_ref(one),
        }
    }
}

impl FromStr for Policy {
    type Err = InvalidPolicy;

    fn from_str(json: &str) -> Result<Self, InvalidPolicy> {
        let document: Document =
            serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(InvalidPolicy)?;
        Ok(Self(document.statement.as_slice().into()))
    }
}

impl Policy {
    /// Whether some statement allows the action on the resource, and none denies it. It works for
    /// any service's actions.
    pub fn allows(&self, action: &str, resource: &str) -> bool {
        let applies = |statement: &&Statement| {
            (statement.condition.is_none() || statement.effect == Effect::Deny)
                && statement
                    .action
                    .as_slice()
                    .iter()
                    .any(|it| WildMatch::new_case_insensitive(it).matches(action))
                && statement.resource.as_slice().iter().any(|it| WildMatch::new(it).matches(resource))
        };
        let effects: Vec<_> = self.0.iter().filter(applies).map(|statement| statement.effect).collect();
        effects.contains(&Effect::Allow) && !effects.contains(&Effect::Deny)
    }
}
