//! The order in which strings, objects and paths evaluate their operands.

use std::mem::take;

use jaq_core::{
    load::{lex::StrPart, parse::BinaryOp},
    ops::Math,
    path::{Opt, Part, Path},
};

use super::{Rewriter, within};
use crate::codec::filter::syntax::{
    grouping::join_text,
    tree::{Term, binary, call, indices, pipe, plain_names},
};

/// A larger object is built in halves, which keeps the tree shallow.
const MEMBERS_IN_A_CHAIN: usize = 12;

impl<'s> Rewriter<'s> {
    /// The last interpolation is the outermost loop.
    pub(super) fn interpolation(
        &mut self,
        format: Option<&'s str>,
        mut parts: Vec<StrPart<&'s str, Term<'s>>>,
    ) -> Term<'s> {
        let names = self.names;
        join_text(&mut parts, |text| names.alloc(text));
        if let Some(StrPart::Str(start)) = parts.first()
            // Of the builtins' strings, only the sentences are messages.
            && (!self.is_builtin || start.contains(' '))
        {
            self.literals.push((*start).into());
        }
        let mut bindings = Vec::new();
        for part in parts.iter_mut().rev() {
            if let StrPart::Term(term) = part {
                if let Some(format) = format {
                    *term = pipe(take(term), call(format, []));
                }
                self.hoist(term, &mut bindings);
            }
        }
        within(bindings, Term::Str(None, parts))
    }

    /// jaq would lose the error of one member if a later one is empty.
    pub(super) fn object(&mut self, mut members: Vec<(Term<'s>, Option<Term<'s>>)>) -> Term<'s> {
        let (mut bindings, is_single) = (Vec::new(), members.len() == 1);
        if members.len() > MEMBERS_IN_A_CHAIN {
            let rest = members.split_off(members.len() / 2);
            let mut halves = [self.object(members), self.object(rest)];
            halves.iter_mut().for_each(|half| self.hoist(half, &mut bindings));
            let [first, second] = halves;
            return within(bindings, binary(first, BinaryOp::Math(Math::Add), second));
        }
        for (key, value) in &mut members {
            self.hoist(key, &mut bindings);
            let index = || self.path(Term::Id, Path(vec![(Part::Index(key.clone()), Opt::Essential)]));
            let value = value.get_or_insert_with(index);
            if !is_single {
                self.hoist(value, &mut bindings);
            }
        }
        within(bindings, Term::Obj(members))
    }

    /// The last index is the outermost loop, and the base the innermost.
    pub(super) fn path(&mut self, mut base: Term<'s>, mut path: Path<Term<'s>>) -> Term<'s> {
        if matches!(base, Term::Var(_)) {
            base = call("!variable", [base]);
        }
        if let Some(names) = plain_names(&path) {
            let field = call("!field", [Term::Num(self.names.alloc(self.fields.len().to_string()))]);
            self.fields.push(names);
            return if matches!(base, Term::Id) { field } else { pipe(base, field) };
        }
        let mut bindings = Vec::new();
        for index in path.0.iter_mut().rev().flat_map(|(part, _)| indices(part)) {
            self.hoist(index, &mut bindings);
        }
        within(bindings, Term::Path(base.into(), path))
    }
}
