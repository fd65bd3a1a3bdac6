//! What the product is compared with. Each reads every shard to its end.

use std::{hint::black_box, io::Write, sync::Arc};

use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition};
use bytes::Bytes;
use tokio::{io::BufReader, net::TcpStream, task::JoinSet};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs},
};

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum Peer {
    /// A bare loop on the SDK's `recv()`.
    Sdk,
    /// The same, printing each record's data.
    SdkPrinting,
    /// TLS and HTTP/2 alone, with the bytes thrown away.
    Drain,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(peer: Peer, consumer_arn: &str, shards: usize) {
    let (mut readers, mut client) = (JoinSet::new(), None);
    for index in 0..shards {
        let (arn, shard) = (consumer_arn.to_owned(), format!("shardId-{index:012}"));
        if peer == Peer::Drain {
            readers.spawn(drain(arn, shard));
            continue;
        }
        // The SDK would queue the calls past the server's five streams on its one connection.
        if index % 4 == 0 {
            client = Some(aws_sdk_kinesis::Client::new(
                &aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await,
            ));
        }
        readers.spawn(receive(client.clone().unwrap(), arn, shard, peer == Peer::SdkPrinting));
    }
    readers.join_all().await;
}

async fn receive(client: aws_sdk_kinesis::Client, arn: String, shard: String, prints: bool) {
    let start = StartingPosition::builder().r#type(ShardIteratorType::TrimHorizon).build().unwrap();
    let mut reply = client
        .subscribe_to_shard()
        .consumer_arn(arn)
        .shard_id(shard)
        .starting_position(start)
        .send()
        .await
        .unwrap();
    while let Some(event) = reply.event_stream.recv().await.unwrap() {
        for record in event.as_subscribe_to_shard_event().unwrap().records() {
            let data = black_box(record.data().as_ref());
            if prints {
                std::io::stdout().write_all(&[data, b"\n"].concat()).unwrap();
            }
        }
    }
}

async fn drain(arn: String, shard: String) {
    let endpoint = std::env::var("AWS_ENDPOINT_URL").unwrap();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let tls = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions();
    let mut tls = tls.unwrap().with_root_certificates(roots).with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".into()];
    let tcp = TcpStream::connect(endpoint.trim_start_matches("https://")).await.unwrap();
    tcp.set_nodelay(true).unwrap();
    let io = TlsConnector::from(Arc::new(tls))
        .connect("127.0.0.1".try_into().unwrap(), BufReader::with_capacity(1 << 18, tcp));
    let mut http2 = h2::client::Builder::new();
    let (mut sender, connection) = http2
        .initial_window_size(1 << 20)
        .initial_connection_window_size(1 << 24)
        // As large as the product asks for.
        .max_frame_size(1 << 17)
        .handshake(io.await.unwrap())
        .await
        .unwrap();
    tokio::spawn(connection);

    let request = http::Request::post(endpoint)
        .header("x-amz-target", "Kinesis_20131202.SubscribeToShard")
        .body(())
        .unwrap();
    let (response, mut upload) = sender.send_request(request, false).unwrap();
    let input = format!(
        r#"{{"ConsumerARN":"{arn}","ShardId":"{shard}","StartingPosition":{{"Type":"TRIM_HORIZON"}}}}"#
    );
    upload.send_data(Bytes::from(input), true).unwrap();
    let (head, mut body) = response.await.unwrap().into_parts();
    assert!(head.status.is_success());
    while let Some(chunk) = body.data().await {
        body.flow_control().release_capacity(chunk.unwrap().len()).unwrap();
    }
}
