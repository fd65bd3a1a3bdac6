use std::collections::BTreeSet;

use kinesis_fanout::sim::{Exception, Fault, Injection, Operation};
use serde_json::Value;
use strum::VariantArray;

use crate::support::{process::Sandbox, *};

#[tokio::test]
async fn the_policy_allows_exactly_the_calls_that_a_run_makes() {
    for options in ["", "--app app", "--app app --mode polling"] {
        // The rare paths too: a shard's end that must be probed for, and a registration that must wait.
        let kinesis = Kinesis::with(1, |rules| rules.announces_shard_end = false).await;
        kinesis.sim.inject(Injection::on_call(
            Operation::RegisterStreamConsumer,
            Fault::Exception(Exception::LimitExceeded),
        ));
        kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
        let sandbox = Sandbox::new(&kinesis);
        sandbox
            .run(&format!("consume orders --from trim-horizon --until-caught-up {options}"))
            .await
            .success();
        let called = Operation::VARIANTS.iter().filter(|operation| kinesis.sim.calls(**operation) > 0);
        let called: BTreeSet<_> = called.map(|operation| format!("kinesis:{operation}")).collect();

        let policy: Value =
            serde_json::from_str(&sandbox.run(&format!("doctor orders --policy {options}")).await.success())
                .unwrap();
        let listed = |member| {
            policy["Statement"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(move |it: &Value| it[member].as_array().unwrap())
        };
        assert_eq!(
            listed("Action").map(|action| action.as_str().unwrap().to_owned()).collect::<BTreeSet<_>>(),
            called
        );
        assert!(listed("Resource").all(|arn| {
            arn.as_str().unwrap().starts_with("arn:aws:kinesis:us-east-1:000000000000:stream/orders")
        }));
    }
}

#[tokio::test]
async fn it_names_the_consumer_that_a_killed_tail_left_and_removes_it_when_told() {
    let kinesis = Kinesis::new(1).await;
    let sandbox = Sandbox::new(&kinesis);
    sandbox.run("consume orders --app app --until-caught-up").await.success();
    let tail = sandbox.spawn("consume orders");
    until("it is registered", || kinesis.sim.consumers(STREAM).unwrap().len() == 2).await;
    tail.kill().await;
    let left = kinesis.sim.consumers(STREAM).unwrap().remove(1);
    assert_mentions(
        sandbox.run("doctor orders --app app").await.success(),
        &[&left, "costs money", "dry run", "1 checkpoints"],
    );
    assert_eq!(kinesis.sim.consumers(STREAM).unwrap().len(), 2);
    sandbox.run("doctor orders --remove-temporary").await.success();
    assert_eq!(kinesis.sim.consumers(STREAM).unwrap(), ["app"]);
}

#[tokio::test]
async fn a_failed_check_is_named_and_the_policy_still_printed() {
    let kinesis = Kinesis::new(1).await;
    kinesis.sim.inject(Injection::on_call(Operation::GetRecords, Fault::Exception(Exception::AccessDenied)));
    for (unset, line, finding) in [
        ("AWS_ACCESS", "doctor orders", "FAIL  credentials"),
        ("NOTHING", "doctor missing", "FAIL  stream"),
        ("NOTHING", "doctor orders --mode polling", "FAIL  permissions"),
        ("NOTHING", "doctor orders --app app --checkpoints sqlite://certificate.pem", "FAIL  store"),
    ] {
        let finished = Sandbox::new(&kinesis).without(unset).run(line).await;
        assert_mentions(&finished.stdout, &[finding, "kinesis:ListShards"]);
        finished.failure(1);
    }
}
