//! jq filters that give what jq 1.8 gives, and that no record can make crash, hang or exhaust memory.
//!
//! jaq-core parses and evaluates. `syntax` rewrites what jaq would evaluate differently, and the values
//! and builtins are our own.

mod builtins;
mod limits;
mod machine;
mod syntax;
#[cfg(test)]
mod tests;
mod value;

use std::{fmt, sync::Arc};

use jaq_core::Exn;
use syntax::Compiled;
pub(crate) use syntax::Reads;
pub(crate) use value::{Member, Value};

use crate::codec::{FormatError, walk::Outline};

const LONGEST_MESSAGE: usize = 300;

#[derive(Clone)]
pub(crate) struct Filter(Arc<Compiled>);

impl Filter {
    pub(crate) fn compile(code: &str) -> Result<Self, FormatError> {
        let compiled = limits::guarded(|| syntax::compile(code).map_err(FormatError));
        compiled
            .map(|it| Self(it.into()))
            .map_err(|why| FormatError(format!("the filter is not valid: {why}")))
    }

    /// The filter is exactly `.data`.
    pub(crate) fn is_just_data(&self) -> bool {
        self.0.is_just_data
    }

    pub(crate) fn reads(&self) -> &Reads {
        &self.0.reads
    }

    /// Values that are kept on this thread count against the memory of its later runs.
    pub(crate) fn run(
        &self,
        line: Value,
        mut each: impl FnMut(Value) -> Result<(), FormatError>,
    ) -> Result<(), FormatError> {
        limits::guarded(|| {
            if self.is_just_data() {
                return each(line.get_field(&["data"]).map_err(|error| self.describe(error.into()))?);
            }
            machine::start(&self.0.program, line)
                .try_for_each(|output| each(output.map_err(|exception| self.describe(exception))?))
        })
    }

    /// No output counts as null.
    pub(crate) fn run_for_one(&self, line: Value) -> Result<Value, FormatError> {
        let mut only = None;
        self.run(line, |value| match only.replace(value) {
            Some(_) => Err(FormatError("the filter gives more than one value".into())),
            None => Ok(()),
        })?;
        Ok(only.unwrap_or_default())
    }

    /// Whether any output is true.
    pub(crate) fn holds_for(&self, line: Value) -> Result<bool, FormatError> {
        let mut is_true = false;
        let note = |value: Value| {
            is_true |= value.is_true();
            Ok(())
        };
        self.run(line, note).map(|()| is_true)
    }

    pub(crate) fn is_formula(&self) -> bool {
        self.0.formula.is_some()
    }

    /// As [`holds_for`](Self::holds_for) a line whose data is this object. `None` if it takes the line to tell.
    pub(crate) fn holds_for_data(&self, object: Outline<'_>) -> Option<bool> {
        let formula = self.0.formula.as_ref()?;
        limits::guarded(|| Ok(formula.value_for(object).map(|value| value.is_true()))).ok()?
    }

    /// The members of its input that it counts on.
    pub(crate) fn expected_members(&self) -> &[String] {
        &self.0.expected_members
    }

    /// The record must stay out of the log, so of a message only the filter's own words are shown.
    fn describe(&self, exception: Exn<'_, Value>) -> FormatError {
        let error = exception.get_err().map(jaq_core::Error::into_val).unwrap_or_default();
        let reason = match &error {
            Value::String(message) => message.reason().map(String::from).or_else(|| self.own_words(message)),
            _ => None,
        };
        let reason = reason.unwrap_or_else(|| format!("it raised {} as an error", error.kind()));
        FormatError(format!("the filter failed: {reason}"))
    }

    fn own_words(&self, message: &str) -> Option<String> {
        if message.starts_with("invalid path expression with input ") {
            return Some("invalid path expression".into());
        }
        let starts = self.0.literals.iter().filter(|literal| message.starts_with(literal.as_str()));
        let start = starts.max_by_key(|literal| literal.len())?;
        let start = &start[..start.floor_char_boundary(LONGEST_MESSAGE)];
        let cut = if start.len() < message.len() { "…" } else { "" };
        Some(start.replace(char::is_control, " ") + cut)
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter").finish_non_exhaustive()
    }
}
