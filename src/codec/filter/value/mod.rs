//! JSON values with jq's rules, which count their memory and their depth as they are built.

mod access;
mod arithmetic;
mod containers;
mod decimal;
mod error;
mod jaq;
mod line;
mod number;
mod order;
pub(super) mod parse;
mod paths;
mod text;
mod write;

use std::{cell::Cell, rc::Rc};

pub(super) use containers::{Array, Object};
pub(super) use error::{Error, Outcome, fail, fail_quoting};
pub(crate) use line::Member;
pub(super) use line::is_named;
pub(super) use number::Number;
pub(super) use text::{Text, TextBuffer};

#[derive(Clone, Default)]
pub(crate) enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    String(Text),
    Array(Rc<Array>),
    Object(Rc<Object>),
    /// Where a `foreach` keeps its state. No filter can name it, so it is never an output.
    State(Rc<Cell<Value>>),
}

impl Value {
    pub(crate) fn is_true(&self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false))
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn is_scalar(&self) -> bool {
        !matches!(self, Self::Array(_) | Self::Object(_))
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Null | Self::State(_) => "null",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::String(_) => "a string",
            Self::Array(_) => "an array",
            Self::Object(_) => "an object",
        }
    }

    pub(super) fn type_name(&self) -> &'static str {
        self.kind().split_once(' ').map_or("null", |(_article, name)| name)
    }

    pub(super) fn as_f64(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number.to_f64()) } else { None }
    }

    pub(super) fn as_array(&self) -> Option<&[Self]> {
        if let Self::Array(elements) = self { Some(elements) } else { None }
    }

    pub(super) fn object<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let mut object = Object::new();
        members.into_iter().for_each(|(name, member)| object.insert(name.into(), member));
        object.into()
    }
}

macro_rules! value_from {
    ($($source:ty => |$it:ident| $value:expr,)*) => {$(
        impl From<$source> for Value {
            #[inline]
            fn from($it: $source) -> Self {
                $value
            }
        }
    )*};
}

value_from! {
    bool => |truth| Self::Bool(truth),
    i64 => |whole| Self::Number(Number::Int(whole)),
    isize => |whole| Self::from(whole as i64),
    usize => |whole| Self::from(whole as i64),
    f64 => |double| Self::Number(double.into()),
    Number => |number| Self::Number(number),
    Text => |text| Self::String(text),
    TextBuffer => |buffer| Self::String(buffer.into()),
    &str => |text| Self::String(text.into()),
    String => |text| Self::String(text.into()),
    Array => |elements| Self::Array(elements.into()),
    Object => |members| Self::Object(members.into()),
}

impl FromIterator<Self> for Value {
    fn from_iter<I: IntoIterator<Item = Self>>(elements: I) -> Self {
        Array::from_iter(elements).into()
    }
}
