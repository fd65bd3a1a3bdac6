use kinesis_fanout::sim::{Fault, Injection};

use crate::support::{http::get, process::Sandbox, *};

#[tokio::test]
#[ignore = "needs promtool"]
async fn promtool_accepts_the_metrics_and_the_manuals_alert_rules() {
    let kinesis = Kinesis::new(2).await;
    kinesis.sim.inject(Injection::on_event(Fault::Cut).times(2));
    kinesis.put(0..20);
    let mut sandbox = Sandbox::new(&kinesis);
    let worker = sandbox.spawn("consume orders --from trim-horizon --listen 0");
    sandbox.until_output(20).await;
    let metrics = get(format!("{}/metrics", worker.url().await)).await.1;
    assert_mentions(&metrics, &["kinesis_fanout_resubscribes_total{", "kinesis_fanout_app_lag_seconds{"]);

    sandbox.program = "promtool".into();
    let sandbox = sandbox.with("PATH", &std::env::var("PATH").unwrap());
    sandbox.run_with_input("check metrics", metrics).await.success();
    let rules = include_str!("../../../docs/monitoring.md")
        .split_once("```yaml")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0;
    std::fs::write(sandbox.path("rules.yaml"), rules).unwrap();
    assert_mentions(sandbox.run("check rules rules.yaml").await.success(), &["rules found"]);

    std::fs::write(sandbox.path("cases.yaml"), include_str!("../../fixtures/alerts.yaml")).unwrap();
    sandbox.run("test rules cases.yaml").await.success();
}
