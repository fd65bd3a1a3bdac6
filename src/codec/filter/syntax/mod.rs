//! From a filter's text to a program: jaq lexes, parses and compiles, and in between we make each stage
//! mean what it means in jq.

mod formula;
mod grouping;
mod nesting;
mod reads;
mod rewrite;
mod source;
mod tokens;
mod tree;

use formula::Formula;
use jaq_core::{
    Compiler,
    compile::Undefined,
    load::{Arena, File, Lexer, Loader, Parser, lex::Token, parse::Def},
};
pub(crate) use reads::Reads;
use rewrite::Rewriter;
use tree::{Operator, Term};

use super::{builtins, machine::Program};

pub(super) struct Compiled {
    pub(super) program: Program,
    /// The words of the filter and of the builtins, which a log may show.
    pub(super) literals: Vec<String>,
    pub(super) is_just_data: bool,
    pub(super) formula: Option<Formula>,
    pub(super) reads: Reads,
    pub(super) expected_members: Vec<String>,
}

/// jaq's compiler recurses, and unoptimised it needs many kilobytes of stack for a level.
const MOST_DEPTH: usize = 100;
/// What jq has, but which has no meaning for one record, or no true answer here.
const UNSUPPORTED: &str = "input inputs input_filename input_line_number builtins modulemeta get_search_list \
    get_prog_origin get_jq_origin have_decnum $ARGS";

pub(super) fn compile(code: &str) -> Result<Compiled, String> {
    let (code, definitions, names) = (source::prepare(code)?, builtins::definitions(), Arena::default());
    let mut filter = parse(&code)?;
    let (is_just_data, reads) = (reads::is_just_data(&filter), Reads::of(&filter));
    let (formula, mut expected_members) = (Formula::of(&filter, 0), Vec::new());
    reads::note_expected(&filter, &mut expected_members);

    grouping::balance(&mut filter, |operator| matches!(operator, Operator::Pipe(None)));
    let mut rewriter = Rewriter::new(&code, &names);
    let mut filter = rewriter.filter(filter)?;
    if tree::is_deeper_than(MOST_DEPTH, &mut filter) {
        return Err(nesting::TOO_DEEP.into());
    }
    let mut prelude = rewriter.builtins(parse(&definitions)?);
    // jaq takes a tree only as a definition.
    prelude.push(Def { name: "__filter", args: Vec::new(), body: filter });
    let modules = Loader::new(prelude).load(&names, File { code: "__filter", path: () });
    let compiler = Compiler::default().with_funs(builtins::natives());
    let terms = compiler.compile(modules.map_err(|_| "jaq cannot load it")?).map_err(|errors| {
        let first = errors.first().and_then(|(_, undefined)| undefined.first());
        first.map(|(name, kind)| describe_undefined(name, kind)).unwrap_or_default()
    })?;
    let program = Program { terms, fields: rewriter.fields };
    Ok(Compiled { program, literals: rewriter.literals, is_just_data, formula, reads, expected_members })
}

fn parse(code: &str) -> Result<Term<'_>, String> {
    let lexed = Lexer::new(code).lex().map_err(|errors| {
        errors.first().map(|(expected, found)| describe_syntax(expected.as_str(), found)).unwrap_or_default()
    })?;
    let tokens = tokens::prepare(lexed, code)?;
    let mut term = Parser::new(&tokens).parse(Parser::term).map_err(|errors| {
        let describe = |(expected, found): &(jaq_core::load::parse::Expect<&str>, _)| {
            describe_syntax(expected.as_str(), Token::opt_as_str(*found, code))
        };
        errors.first().map(describe).unwrap_or_default()
    })?;
    grouping::regroup(&mut term);
    Ok(term)
}

fn describe_syntax(expected: &str, found: &str) -> String {
    match found.lines().next() {
        None => format!("expected {expected} at its end"),
        Some(found) => format!("expected {expected} at `{}`", &found[..found.floor_char_boundary(80)]),
    }
}

fn describe_undefined(name: &str, kind: &Undefined) -> String {
    if let Some(label) = name.strip_prefix(rewrite::LABEL) {
        return format!("there is no label `{label}`");
    }
    match kind {
        _ if UNSUPPORTED.split(' ').any(|it| it == name) => format!("`{name}` is not supported"),
        Undefined::Filter(1) => format!("there is no filter `{name}` with 1 argument"),
        Undefined::Filter(count @ 2..) => format!("there is no filter `{name}` with {count} arguments"),
        _ => format!("there is no {} `{name}`", kind.as_str()),
    }
}
