use proptest::{prelude::*, sample::select};

use super::{Filter, line_of};
use crate::testing::seeded;

const DATA: &str = r#"{"a":0, "id":9007199254740993,"price":0.10,"\u0074ext":"é\n","no":false,"":2,"none":null,
    "list":[1,{}],"inner":{"a":"x","none":null,"inner":{"a":-1e3}},"a":7}"#;
const OPERANDS: &str = r#".data.a .data.id .data.price .data.text .data.no .data[""] .data.none.a .data.missing.a.b
    .data.list .data.list.a .data.a.a .data.inner .data.inner.a .data."inner".inner.a
    null true false 0 7 007 0.1 1e3 9007199254740992 99999999999999999999 "" "x""#;

fn formulas() -> impl Strategy<Value = String> {
    let operand = select(Vec::from_iter(OPERANDS.split_whitespace())).prop_map(String::from);
    operand.prop_recursive(3, 8, 2, |inner| {
        let operator = select(Vec::from_iter("+ / % == != < <= > >= and or //".split(' ')));
        prop_oneof![
            4 => (inner.clone(), operator, inner.clone()).prop_map(|(left, it, right)| format!("({left} {it} {right})")),
            1 => inner.clone().prop_map(|it| format!("({it} | not)")),
            1 => inner.prop_map(|it| format!("(-{it})")),
        ]
    })
}

fn assert_as_its_program(code: &str) {
    let filter = Filter::compile(code).unwrap();
    let json = |value| super::json_of(&value);
    let by_program = filter.run_for_one(line_of(DATA).unwrap()).ok().map(json);
    let formula = filter.0.formula.as_ref().unwrap();
    let by_formula =
        super::super::limits::guarded(|| Ok(formula.value_for(DATA.into()))).ok().flatten().map(json);
    // `//` passes over an error, which a formula leaves to the program.
    let is_left = by_formula.is_none() && code.contains("//");
    assert!(by_formula == by_program || is_left, "{code}: {by_formula:?} {by_program:?}");
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_formula_gives_what_its_program_gives(code in formulas()) {
        assert_as_its_program(&code);
    }
}

#[test]
fn a_field_is_compared_exactly_with_a_number_that_rounds_to_it() {
    for field in ["id", "price", "a", "text", "none", "inner.inner.a"] {
        for number in ["9007199254740992", "0.10000000000000001", "0.1", "7", "1e999"] {
            ["==", "<", ">="]
                .iter()
                .for_each(|it| assert_as_its_program(&format!(".data.{field} {it} {number}")));
        }
    }
}

#[test]
fn anything_more_is_left_to_the_program() {
    for code in [
        ".data",
        ".stream == 1",
        ".data.a?",
        ".data.a[0]",
        ".data.a, 1",
        ".data.a * 2",
        r#""\(.data.a)""#,
        "def true: false; true",
    ] {
        assert!(!Filter::compile(code).unwrap().is_formula(), "{code}");
    }
}
