//! Numbers: exact when they pass through or are whole, and otherwise doubles, as in jq.

use std::{cmp::Ordering, ops::Deref};

use jaq_core::ops::Math;
use num_bigint::{BigInt, Sign};

use super::{Text, decimal::Decimal};
use crate::codec::filter::limits::{self, MOST_DIGITS};

#[derive(Clone)]
pub(crate) enum Number {
    Int(i64),
    Double(f64),
    /// JSON's text of a number that is not an `Int`.
    Literal(Text),
}

impl From<f64> for Number {
    fn from(double: f64) -> Self {
        // From here on, jq may print a double with an exponent.
        let is_small = double.abs() < 1e15;
        if is_small && (double as i64 as f64).to_bits() == double.to_bits() {
            Self::Int(double as i64)
        } else {
            Self::Double(double)
        }
    }
}

impl Number {
    pub(super) fn from_json(text: impl Deref<Target = str> + Into<Text>) -> Self {
        match text.parse() {
            Ok(whole) if &*text != "-0" => Self::Int(whole),
            _ => Self::Literal(text.into()),
        }
    }

    /// What `tonumber` takes, which is more than JSON has.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        limits::spend(text.len() / 8);
        if text.len() > 3 * MOST_DIGITS {
            return text.parse().ok().map(Self::Double);
        }
        match Decimal::parse(text) {
            Some(decimal) => Some(Self::from_json(decimal.to_string())),
            None => text.parse().ok().map(Self::Double),
        }
    }

    pub(crate) fn to_f64(&self) -> f64 {
        match self {
            Self::Int(whole) => *whole as f64,
            Self::Double(double) => *double,
            Self::Literal(text) => {
                limits::spend(text.len() / 32);
                text.parse().unwrap_or(f64::NAN)
            }
        }
    }

    pub(crate) fn is_exact_whole(&self) -> bool {
        match self {
            Self::Int(_) => true,
            Self::Double(_) => false,
            Self::Literal(text) => !text.contains(['.', 'e', 'E']) && &**text != "-0",
        }
    }

    fn to_big(&self) -> Option<BigInt> {
        match self {
            Self::Int(whole) => Some((*whole).into()),
            Self::Literal(text) if self.is_exact_whole() => {
                limits::spend(text.len());
                text.parse().ok()
            }
            _ => None,
        }
    }

    fn to_decimal(&self) -> Option<Decimal> {
        limits::spend(4);
        match self {
            Self::Int(whole) => Decimal::parse(itoa::Buffer::new().format(*whole)),
            Self::Double(double) => Decimal::of_double(*double),
            Self::Literal(text) => Decimal::parse(text),
        }
    }

    /// The caller has ruled out a divisor of zero.
    pub(super) fn calculate(&self, operator: Math, other: &Self) -> Self {
        self.calculate_exactly(operator, other).unwrap_or_else(|| {
            let (left, right) = (self.to_f64(), other.to_f64());
            match operator {
                Math::Rem if left.is_nan() || right.is_nan() => Self::Double(f64::NAN),
                Math::Rem => Self::Int((left as i64).checked_rem(right as i64).unwrap_or(0)),
                _ => operator.run(left, right).into(),
            }
        })
    }

    fn calculate_exactly(&self, operator: Math, other: &Self) -> Option<Self> {
        if let (&Self::Int(left), &Self::Int(right)) = (self, other) {
            let (left, right) = (i128::from(left), i128::from(right));
            let result = operator.run(left, right);
            // Only a double has a fraction, or a negative zero.
            let needs_double = match operator {
                Math::Mul => result == 0,
                Math::Div => result == 0 || left % right != 0,
                _ => false,
            };
            let exact =
                || result.try_into().map_or_else(|_| Self::Literal(result.to_string().into()), Self::Int);
            return (!needs_double).then(exact);
        }
        let (left, right) = (self.to_big()?, other.to_big()?);
        if operator == Math::Div && (&left % &right).sign() != Sign::NoSign {
            return None;
        }
        let digits = operator.run(left, right).to_string();
        (digits.len() <= MOST_DIGITS).then(|| Self::from_json(digits))
    }

    pub(super) fn negated(&self) -> Self {
        match self {
            Self::Int(_) => Self::Int(0).calculate(Math::Sub, self),
            Self::Double(double) => (-double).into(),
            Self::Literal(text) => match text.strip_prefix('-') {
                Some(positive) => Self::from_json(text.share(positive)),
                None if self.compare(&Self::Int(0), false).is_eq() => self.clone(),
                None => Self::from_json(format!("-{}", &**text)),
            },
        }
    }

    pub(crate) fn magnitude(&self) -> Self {
        if self.to_f64().is_sign_negative() { self.negated() } else { self.clone() }
    }

    /// In jq, NaN is less than itself, and a double equals each literal that rounds to it. A sort needs
    /// a total order, which has neither.
    pub(super) fn compare(&self, other: &Self, is_total: bool) -> Ordering {
        if let (Self::Int(left), Self::Int(right)) = (self, other) {
            return left.cmp(right);
        }
        let (left, right) = (self.to_f64(), other.to_f64());
        let Some(rough) = left.partial_cmp(&right) else {
            return if is_total { right.is_nan().cmp(&left.is_nan()) } else { Self::nan_order(left) };
        };
        let has_double = matches!(self, Self::Double(_)) || matches!(other, Self::Double(_));
        if rough.is_ne() || (has_double && !is_total) {
            return rough;
        }
        match (self.to_decimal(), other.to_decimal()) {
            (Some(left), Some(right)) => left.compare(&right),
            // An infinity lies beyond the literals that round to it.
            (mine, theirs) if left > 0.0 => mine.is_none().cmp(&theirs.is_none()),
            (mine, theirs) => mine.is_some().cmp(&theirs.is_some()),
        }
    }

    fn nan_order(left: f64) -> Ordering {
        if left.is_nan() { Ordering::Less } else { Ordering::Greater }
    }

    /// With `respells`, a literal is written as jq writes it: `1e3` as `1E+3`.
    pub(super) fn write(&self, out: &mut Vec<u8>, respells: bool) {
        match self {
            Self::Int(whole) => out.extend_from_slice(itoa::Buffer::new().format(*whole).as_bytes()),
            Self::Double(double) => {
                let decimal = Decimal::of_double(double.clamp(f64::MIN, f64::MAX));
                out.extend_from_slice(decimal.map_or("null".into(), |it| it.as_calculated()).as_bytes());
            }
            Self::Literal(text) => match respells.then(|| Decimal::parse(text)).flatten() {
                Some(decimal) => out.extend_from_slice(decimal.to_string().as_bytes()),
                None => out.extend_from_slice(text.as_bytes()),
            },
        }
    }
}
