mod against_jq;
mod compiling;
mod formulas;
mod limits;
mod lines;
mod parsing;

use bytes::Bytes;

use super::{Filter, Member, Value};

fn line_of(data: impl Into<Bytes>) -> Result<Value, String> {
    Value::line([("key", Member::Text("k")), ("data", Member::Payload(&data.into()))])
        .map_err(|error| error.0)
}

fn json_of(value: &Value) -> String {
    let mut json = Vec::new();
    value.write_json(&mut json, 1 << 24).unwrap();
    String::from_utf8(json).unwrap()
}

/// The outputs for a line with that data, with spaces between them.
fn run(code: &str, data: impl Into<Bytes>) -> Result<String, String> {
    let (filter, mut outputs) = (Filter::compile(code).map_err(|error| error.0)?, Vec::new());
    let outcome = filter.run(line_of(data)?, |output| {
        outputs.push(json_of(&output));
        Ok(())
    });
    outcome.map(|()| outputs.join(" ")).map_err(|error| error.0)
}

#[track_caller]
fn assert_refused(code: &str, data: impl Into<Bytes>, reason: &str) {
    let outcome = run(code, data);
    assert!(outcome.as_ref().is_err_and(|error| error.contains(reason)), "{code:.200}: {outcome:.200?}");
}
