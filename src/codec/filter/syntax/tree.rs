//! Walking and building jaq's syntax tree.

use jaq_core::{
    load::{
        lex::StrPart,
        parse::{self, BinaryOp},
    },
    path::{Opt, Part, Path},
};

pub(super) type Term<'s> = parse::Term<&'s str>;
pub(super) type Pattern<'s> = parse::Pattern<&'s str>;
pub(super) type Operator<'s> = BinaryOp<&'s str>;

pub(super) fn children<'t, 's>(term: &'t mut Term<'s>) -> Vec<&'t mut Term<'s>> {
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) | Term::Arr(None) => {
            Vec::new()
        }
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => vec![inner],
        Term::Str(_, parts) => parts
            .iter_mut()
            .filter_map(|it| if let StrPart::Term(it) = it { Some(it) } else { None })
            .collect(),
        Term::Obj(members) => members.iter_mut().flat_map(|(key, it)| [key].into_iter().chain(it)).collect(),
        Term::BinOp(left, BinaryOp::Pipe(Some(pattern)), right) => {
            [&mut **left, right].into_iter().chain(keys(pattern)).collect()
        }
        Term::BinOp(left, _, right) => vec![left, right],
        Term::Fold(_, source, pattern, steps) => {
            [&mut **source].into_iter().chain(keys(pattern)).chain(steps).collect()
        }
        Term::TryCatch(body, handler) => [&mut **body].into_iter().chain(handler.as_deref_mut()).collect(),
        Term::IfThenElse(branches, otherwise) => branches
            .iter_mut()
            .flat_map(|(test, then)| [test, then])
            .chain(otherwise.as_deref_mut())
            .collect(),
        Term::Def(definitions, rest) => {
            definitions.iter_mut().map(|it| &mut it.body).chain([&mut **rest]).collect()
        }
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Path(base, path) => {
            [&mut **base].into_iter().chain(path.0.iter_mut().flat_map(|(part, _)| indices(part))).collect()
        }
    }
}

pub(super) fn is_deeper_than(depth: usize, term: &mut Term<'_>) -> bool {
    depth == 0 || children(term).into_iter().any(|child| is_deeper_than(depth - 1, child))
}

pub(super) fn indices<'t, 's>(part: &'t mut Part<Term<'s>>) -> Vec<&'t mut Term<'s>> {
    match part {
        Part::Index(index) => vec![index],
        Part::Range(start, end) => start.iter_mut().chain(end).collect(),
    }
}

fn keys<'t, 's>(pattern: &'t mut Pattern<'s>) -> Vec<&'t mut Term<'s>> {
    match pattern {
        Pattern::Var(_) => Vec::new(),
        Pattern::Arr(elements) => elements.iter_mut().flat_map(keys).collect(),
        Pattern::Obj(members) => {
            members.iter_mut().flat_map(|(key, it)| [key].into_iter().chain(keys(it))).collect()
        }
    }
}

pub(super) fn variables<'s>(pattern: &Pattern<'s>) -> Vec<&'s str> {
    match pattern {
        Pattern::Var(name) => vec![name],
        Pattern::Arr(elements) => elements.iter().flat_map(variables).collect(),
        Pattern::Obj(members) => members.iter().flat_map(|(_, pattern)| variables(pattern)).collect(),
    }
}

/// The string, if the term is one with no interpolation.
pub(super) fn literal<'s>(term: &Term<'s>) -> Option<&'s str> {
    match term {
        Term::Str(_, parts) => match parts[..] {
            [] => Some(""),
            [StrPart::Str(text)] => Some(text),
            _ => None,
        },
        _ => None,
    }
}

/// The names of a path such as `.a.b`, if it has nothing else.
pub(super) fn plain_names(path: &Path<Term<'_>>) -> Option<Vec<String>> {
    let names = path.0.iter().map(|part| match part {
        (Part::Index(name), Opt::Essential) => literal(name).map(String::from),
        _ => None,
    });
    names.collect()
}

pub(super) fn string(text: &str) -> Term<'_> {
    Term::Str(None, vec![StrPart::Str(text)])
}

pub(super) fn call<'s, const N: usize>(name: &'s str, arguments: [Term<'s>; N]) -> Term<'s> {
    Term::Call(name, arguments.into())
}

pub(super) fn binary<'s>(left: Term<'s>, operator: Operator<'s>, right: Term<'s>) -> Term<'s> {
    Term::BinOp(left.into(), operator, right.into())
}

pub(super) fn pipe<'s>(left: Term<'s>, right: Term<'s>) -> Term<'s> {
    binary(left, BinaryOp::Pipe(None), right)
}

/// `source as pattern | body`
pub(super) fn bind<'s>(source: Term<'s>, pattern: Pattern<'s>, body: Term<'s>) -> Term<'s> {
    binary(source, BinaryOp::Pipe(Some(pattern)), body)
}
