//! A compiled filter, run so that no record can end the process or keep it busy for ever.

use std::{
    cell::Cell,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
};

use jaq_core::{
    Compiler, Ctx, DataT, Exn, Lut, Vars,
    data::HasLut,
    load::{self, Arena, File, Loader},
    native,
};
use jaq_json::Val;
use serde::de::IgnoredAny;

use super::{parse::parse, value};
use crate::format::FormatError;

/// About a second's work.
const MOST_STEPS: u32 = 20_000_000;
/// Half of the stack that a thread has by default.
const MOST_STACK_BYTES: usize = 1 << 20;
const LONGEST_MESSAGE: usize = 300;

#[derive(Clone)]
pub(crate) struct Filter {
    program: Arc<jaq_core::Filter<Guarded>>,
    /// It is `.data`, or begins with `.data |`, and so needs no other member of a line. The program is
    /// then what follows.
    pub(super) reads_only_data: bool,
}

struct Guarded;

impl DataT for Guarded {
    type V<'a> = Val;
    type Data<'a> = &'a Guard<'a>;
}

struct Guard<'a> {
    program: &'a Lut<Guarded>,
    steps: Cell<u32>,
    stack_start: usize,
}

fn stack_position() -> usize {
    let local = 0u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

/// jaq has no limits of its own, but asks for the program at every step. Unwinding is the only way
/// out of there.
impl<'a> HasLut<'a, Guarded> for &'a Guard<'a> {
    fn lut(&self) -> &'a Lut<Guarded> {
        self.steps.set(self.steps.get() + 1);
        if self.steps.get() > MOST_STEPS {
            resume_unwind(Box::new(FormatError(format!("the filter takes more than {MOST_STEPS} steps"))));
        }
        if stack_position().abs_diff(self.stack_start) > MOST_STACK_BYTES {
            resume_unwind(Box::new(FormatError("the filter recurses too deeply".into())));
        }
        self.program
    }
}

impl Filter {
    pub(crate) fn compile(code: &str) -> Result<Self, FormatError> {
        let whole = Self::compile_as_it_is(code)?;
        let rest = code.trim().strip_prefix(".data").and_then(|rest| match rest.trim_start() {
            "" => Some("."),
            rest => rest.strip_prefix('|').filter(|rest| !rest.starts_with('=')),
        });
        rest.map_or(Ok(whole), |rest| Ok(Self { reads_only_data: true, ..Self::compile_as_it_is(rest)? }))
    }

    fn compile_as_it_is(code: &str) -> Result<Self, FormatError> {
        let invalid = |why: Option<String>| {
            FormatError(format!("the filter is not valid: {}", why.unwrap_or_default()))
        };
        let (arena, definitions) =
            (Arena::default(), jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()));
        let modules = (Loader::new(definitions).load(&arena, File { code, path: () }))
            .map_err(|errors| invalid(errors.first().and_then(|(_, error)| describe_syntax(error))))?;
        load::import(&modules, |_| Err(String::new()))
            .map_err(|_| invalid(Some("it cannot import data".into())))?;
        let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
        let functions = functions.filter(|(name, ..)| *name != "fromjson").chain([from_json()]);
        let filter = Compiler::default().with_funs(functions).compile(modules).map_err(|errors| {
            let first = errors.first().and_then(|(_, undefined)| undefined.first());
            invalid(first.map(|(name, kind)| format!("there is no {} `{name}`", kind.as_str())))
        })?;
        Ok(Self { program: filter.into(), reads_only_data: false })
    }

    pub(crate) fn run(
        &self,
        line: Val,
        each: impl FnMut(Val) -> Result<(), FormatError>,
    ) -> Result<(), FormatError> {
        match &line {
            Val::Obj(members) if self.reads_only_data => {
                self.run_program(members.get(&Val::utf8_str("data")).cloned().unwrap_or_default(), each)
            }
            _ => self.run_program(line, each),
        }
    }

    pub(super) fn run_program(
        &self,
        input: Val,
        mut each: impl FnMut(Val) -> Result<(), FormatError>,
    ) -> Result<(), FormatError> {
        let guard = Guard { program: &self.program.lut, steps: Cell::new(0), stack_start: stack_position() };
        let run = || {
            let mut outputs = self.program.id.run((Ctx::<Guarded>::new(&guard, Vars::new([])), input));
            outputs.try_for_each(|output| each(output.map_err(describe_failure)?))
        };
        catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|payload| {
            Err(payload
                .downcast()
                .map_or_else(|_| FormatError("the filter failed inside jaq".into()), |limit| *limit))
        })
    }
}

/// jaq's own has no limit on nesting.
fn from_json() -> native::Fun<Guarded> {
    native::run::<Guarded>(("fromjson", native::v(0), |(_, input)| {
        let parsed = input.try_as_utf8_bytes_owned().and_then(|text| match parse(&text) {
            Ok(parsed) => {
                parsed.ok_or_else(|| jaq_json::Error::str("fromjson was given text that is not JSON"))
            }
            Err(error) => Err(jaq_json::Error::str(error)),
        });
        Box::new(std::iter::once(parsed.map_err(Exn::from)))
    }))
}

fn describe_syntax(error: &load::Error<&str>) -> Option<String> {
    let (expected, found) = match error {
        load::Error::Io(_) => return Some("it cannot load modules".into()),
        load::Error::Lex(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
        load::Error::Parse(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
    };
    Some(match found {
        "" => format!("expected {expected} at its end"),
        _ => format!("expected {expected} at `{found}`"),
    })
}

fn describe_failure(exception: Exn<'_, Val>) -> FormatError {
    let Ok(error) = exception.get_err() else { return FormatError("the filter called halt".into()) };
    let message = match error.into_val() {
        Val::TStr(text) => without_values(&String::from_utf8_lossy(&text)),
        other => value::kind_of(&other).into(),
    };
    FormatError(format!("the filter failed: {message}"))
}

/// jaq's messages quote the record, which must stay out of the log. Each value becomes its kind.
fn without_values(mut rest: &str) -> String {
    let mut message = String::new();
    while let Some(first) = rest.chars().next().filter(|_| message.len() < LONGEST_MESSAGE) {
        let kind = match first {
            '"' => "a string",
            '[' => "an array",
            '{' => "an object",
            '0'..='9' | '-' if message.ends_with(' ') && message.starts_with("cannot") => "a number",
            _ => "",
        };
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        if !kind.is_empty() && matches!(values.next(), Some(Ok(_))) {
            message.push_str(kind);
            rest = rest.get(values.byte_offset()..).unwrap_or_default();
        } else {
            message.push(if first.is_control() { ' ' } else { first });
            rest = &rest[first.len_utf8()..];
        }
    }
    message
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter").finish_non_exhaustive()
    }
}
