//! Comparisons and sums of the data's fields, which most conditions are. They need no value of the line, and no jaq.
//!
//! A formula never fails: where jq would, it gives `None`, and the filter's program is run. Its time follows its line's size.

use jaq_core::{
    ValT,
    load::parse::BinaryOp,
    ops::{Cmp, Math},
};

use super::tree::{Term, literal, plain_names};
use crate::codec::{
    filter::{Value, limits::MOST_DIGITS, value::is_named},
    walk::{Outline, each_field},
};

const MOST_DEPTH: usize = 16;

pub(in crate::codec::filter) enum Formula {
    Null,
    Bool(bool),
    Whole(i64),
    Number(String),
    Text(String),
    /// The names after `.data`.
    Field(Vec<String>),
    Not(Box<Self>),
    Negated(Box<Self>),
    Pair(Operator, Box<[Self; 2]>),
}

pub(in crate::codec::filter) enum Operator {
    Math(Math),
    Cmp(Cmp),
    And,
    Or,
    Otherwise,
}

impl Formula {
    /// A formula has no definition, so each name in it is the builtin.
    pub(super) fn of(term: &Term<'_>, depth: usize) -> Option<Self> {
        let inner = |term| Self::of(term, (depth < MOST_DEPTH).then_some(depth + 1)?);
        let is_call =
            |wanted| matches!(term, Term::Call(name, arguments) if *name == wanted && arguments.is_empty());
        Some(match term {
            _ if is_call("null") => Self::Null,
            _ if is_call("true") || is_call("false") => Self::Bool(is_call("true")),
            Term::Num(text) => text.parse().map_or_else(|_| Self::Number((*text).into()), Self::Whole),
            Term::Neg(operand) => Self::Negated(inner(operand)?.into()),
            Term::Path(base, path) if matches!(**base, Term::Id) => match &plain_names(path)?[..] {
                [first, names @ ..] if first == "data" && !names.is_empty() => Self::Field(names.into()),
                _ => return None,
            },
            Term::BinOp(left, BinaryOp::Pipe(None), right) => match &**right {
                Term::Call("not", arguments) if arguments.is_empty() => Self::Not(inner(left)?.into()),
                _ => return None,
            },
            Term::BinOp(left, operator, right) => {
                let operator = match operator {
                    // With `-` on arrays, or `*` on a string, a short line could take long.
                    BinaryOp::Math(math @ (Math::Add | Math::Div | Math::Rem)) => Operator::Math(*math),
                    BinaryOp::Cmp(comparison) => Operator::Cmp(*comparison),
                    BinaryOp::And => Operator::And,
                    BinaryOp::Or => Operator::Or,
                    BinaryOp::Alt => Operator::Otherwise,
                    _ => return None,
                };
                Self::Pair(operator, [inner(left)?, inner(right)?].into())
            }
            _ => Self::Text(literal(term)?.into()),
        })
    }

    pub(in crate::codec::filter) fn value_for(&self, data: Outline<'_>) -> Option<Value> {
        if let Some(truth) = self.compare_roughly(data) {
            return Some(truth.into());
        }
        Some(match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => (*truth).into(),
            Self::Whole(whole) => (*whole).into(),
            Self::Number(text) => Value::from_num(text).ok()?,
            Self::Text(text) => text.as_str().into(),
            Self::Field(names) => Value::of_json(field_of(data, names)?)?,
            Self::Not(operand) => (!operand.value_for(data)?.is_true()).into(),
            Self::Negated(operand) => (-operand.value_for(data)?).ok()?,
            Self::Pair(operator, operands) => {
                let (left, right) = (operands[0].value_for(data)?, || operands[1].value_for(data));
                match operator {
                    Operator::Math(math) => math.run(left, right()?).ok()?,
                    Operator::Cmp(comparison) => comparison.run(&left, &right()?).into(),
                    Operator::And => (left.is_true() && right()?.is_true()).into(),
                    Operator::Or => (left.is_true() || right()?.is_true()).into(),
                    Operator::Otherwise if left.is_true() => left,
                    Operator::Otherwise => right()?,
                }
            }
        })
    }

    /// A field against a number. Two numbers whose doubles differ are in the order of those, so they need not be kept exactly.
    fn compare_roughly(&self, data: Outline<'_>) -> Option<bool> {
        let Self::Pair(Operator::Cmp(comparison), operands) = self else { return None };
        let (names, right): (_, f64) = match &**operands {
            [Self::Field(names), Self::Whole(whole)] => (names, *whole as f64),
            [Self::Field(names), Self::Number(text)] => (names, text.parse().ok()?),
            _ => return None,
        };
        let left: f64 = Some(field_of(data, names)?).filter(|json| json.len() < MOST_DIGITS)?.parse().ok()?;
        (left != right).then(|| comparison.run(&left, &right))
    }
}

/// The JSON of `.a.b`. `None` if it leads through a value that has no fields.
fn field_of<'a>(mut object: Outline<'a>, names: &[String]) -> Option<&'a str> {
    for name in names {
        // Of two equal names the later counts.
        let mut found = "null";
        each_field(object, |quoted, value| {
            if is_named(quoted, name) {
                found = value;
            }
        })?;
        object = found.into();
        if found == "null" {
            break;
        }
    }
    Some(object.json)
}
