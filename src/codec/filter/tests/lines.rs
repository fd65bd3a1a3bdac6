use super::{Member, Value, assert_refused, json_of, run};

const NOT_UTF_8: &[u8] = b"{\"text\":\"caf\xe9\"}";

#[test]
fn a_line_has_its_members_in_order() {
    let members = [
        ("z", Member::Null),
        ("y", Member::Number(-1)),
        ("x", Member::Text("\"")),
        ("w", Member::Json("[1.0]")),
    ];
    assert_eq!(json_of(&Value::line(members).unwrap()), r#"{"z":null,"y":-1,"x":"\"","w":[1.0]}"#);
}

#[test]
fn data_is_json_if_it_is_one_value_and_else_text() {
    for (data, json) in [
        (" 1\n", "1"),
        ("\u{feff}[NaN]", "[null]"),
        (r#""cut \ud83d""#, "\"cut \u{fffd}\""),
        (r#""\ud83d\u0041\ud83d\ude00""#, "\"\u{fffd}A😀\""),
        ("1 2", r#""1 2""#),
        ("007", r#""007""#),
        ("NaN", r#""NaN""#),
        ("", r#""""#),
    ] {
        assert_eq!(run(".data", data).as_deref(), Ok(json));
    }
}

#[test]
fn data_that_is_not_utf_8_is_there_as_base64() {
    assert_eq!(run(".", &b"\xff"[..]).as_deref(), Ok(r#"{"key":"k","data_base64":"/w=="}"#));
}

#[test]
fn nothing_hides_that_data_is_not_utf_8() {
    for code in [
        ".data",
        ".data?",
        ".data.a // 1",
        "try .data catch 1",
        "select(.data.a == 1)",
        "{data}",
        ". as {$data} ?// $other | 1",
        r#"getpath(["data"])?"#,
        "del(.key) | .more = 1 | {a: 1} + . | .data",
        ".data |= 1",
        "del(.data.secret)",
    ] {
        assert_refused(code, NOT_UTF_8, "not UTF-8: pass --decompress or --decode");
    }
}

#[test]
fn a_reason_names_kinds_and_never_the_records_values() {
    for (code, reason) in [
        (".data + 1", "a string and a number cannot be added"),
        ("try (.data | tonumber) catch error", "a string cannot be parsed as a number"),
        (".data as $key | [] | .[$key]", "Cannot index an array with a string"),
        (".data | fromdate", r#"date "a string" does not match format "a string""#),
        (".data | fromjson", "fromjson was given text that is not JSON"),
        (".data | path(1)", "invalid path expression"),
        (".data | format(.)", "a string is not a valid format"),
        (".data | error", "it raised a string as an error"),
        ("error", "it raised an object as an error"),
        (r#"error("no")"#, "no"),
        (r#"error("bad\tuser \(.data)")"#, "bad user …"),
    ] {
        assert_eq!(run(code, "hunter2"), Err(format!("the filter failed: {reason}")));
    }
}

#[test]
fn halt_refuses_the_record_and_debug_does_nothing() {
    for code in ["halt", "try halt_error catch 1", "halt_error(1)"] {
        assert_refused(code, "hunter2", "the filter called halt");
    }
    assert_eq!(run(".data | debug | debug(.) | stderr", "1").as_deref(), Ok("1"));
}
