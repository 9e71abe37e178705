//! What an operator sees of transactions, and aborting one.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::*;
use serde_json::json;

use super::transactor::{Brokers, Era, Transactor};
use super::{one, topic};
use crate::cluster::Cluster;
use crate::harness::Node;
use crate::remote::Wal;

/// An id in each lasting state. Returns the producer of the open one.
async fn one_of_each(kafka: &Brokers) -> Transactor {
    kafka.transactor("empty", Era::Classic).await;
    let mut committed = kafka.transactor("done.well", Era::Classic).await;
    committed.write("a", "x").await;
    committed.commit().await;
    let mut aborted = kafka.transactor("done.badly", Era::Classic).await;
    aborted.write("a", "x").await;
    aborted.abort().await;
    let mut open = kafka.transactor("open/é 1", Era::Classic).await;
    open.write("a", "x").await;
    open.add("b").await.unwrap();
    open.send_offset("a", 1).await;
    open
}

#[tokio::test]
async fn kafkas_tools_describe_transactions_and_list_them_through_filters() {
    let (node, kafka) = Node::with_topics("").await;
    let (open, mut broker) = (one_of_each(&kafka).await, node.broker().await);
    let found = kafka.describe(&open.id).await.unwrap();
    assert_eq!(
        (found.transaction_state.as_str(), found.producer_id, found.producer_epoch),
        ("Ongoing", open.producer, 0)
    );
    assert!(found.transaction_timeout_ms == 600_000 && found.transaction_start_time_ms > 0);
    let topics = Vec::from_iter(found.topics.into_iter().map(|it| (it.topic, it.partitions)));
    assert_eq!(topics, [(topic("a"), vec![0]), (topic("b"), vec![0])]);
    let idle = kafka.describe("empty").await.unwrap();
    assert_eq!((idle.transaction_start_time_ms, idle.topics), (-1, vec![]));
    assert_eq!(kafka.describe("none").await, Err(Code::TransactionalIdNotFound));

    let asked = one!(
        describe_producers_request::TopicRequest,
        name = topic("a"),
        partition_indexes = vec![0]
    );
    let mut producers =
        broker.call(&one!(DescribeProducersRequest, topics = vec![asked]), 0).await.unwrap();
    let producers = producers.topics.remove(0).partitions.remove(0).active_producers;
    let within = producers.iter().filter(|it| it.current_txn_start_offset >= 0);
    assert_eq!(
        Vec::from_iter(within.map(|it| (it.producer_id, it.current_txn_start_offset))),
        [(open.producer, 4)]
    );

    let all = ListTransactionsRequest::default;
    let matching =
        |pattern: &'static str| all().with_transactional_id_pattern(Some(pattern.into()));
    let in_states =
        |states: [&'static str; 2]| all().with_state_filters(states.map(Into::into).into());
    let ended = "done.badly=CompleteAbort done.well=CompleteCommit";
    let ongoing = "open/é 1=Ongoing";
    for (version, request, expected) in [
        (0, all(), &*format!("{ended} empty=Empty {ongoing}")),
        (0, in_states(["CompleteCommit", "CompleteAbort"]), ended),
        (0, all().with_producer_id_filters(vec![open.producer]), ongoing),
        (1, all().with_duration_filter(0), ongoing),
        (1, all().with_duration_filter(600_000), ""),
        (2, matching(r"done\..*"), ended),
        (2, matching("done"), ""),
    ] {
        let listed = broker.call(&request, version).await.unwrap();
        let states = listed.transaction_states.iter();
        let lines = states.map(|it| format!("{}={}", it.transactional_id.0, it.transaction_state));
        assert_eq!((listed.error_code, &*Vec::from_iter(lines).join(" ")), (0, expected));
    }
    let strange = broker.call(&in_states(["Asleep", "Dead"]), 2).await.unwrap();
    assert_eq!(
        (strange.unknown_state_filters, strange.transaction_states),
        (vec!["Asleep".into()], vec![])
    );
    let malformed = broker.call(&matching("("), 2).await.unwrap();
    assert_eq!(malformed.error_code, Code::InvalidRegularExpression.code());
}

#[tokio::test]
async fn an_operator_finds_an_open_transaction_and_aborts_it() {
    let (node, kafka) = Node::with_topics("").await;
    let mut open = one_of_each(&kafka).await;
    for (args, expected) in [
        ("transactions", &["aborted", "committed", "empty", "open"][..]),
        ("transactions list --prefix done.", &["aborted", "committed"]),
        ("transactions list --open", &["open"]),
        ("transactions list --prefix done. --open", &[]),
    ] {
        let out = node.pico(args).await.ok().out;
        let states = out.split_whitespace().filter_map(|word| word.strip_prefix("state="));
        assert_eq!(Vec::from_iter(states), expected, "{out}");
    }
    let first = node.admin("GET /admin/transactions?limit=3", "").await.is(200, "").json();
    let rest = format!("GET /admin/transactions?cursor={}", first["next"].as_str().unwrap());
    let rest = node.admin(&rest, "").await.is(200, "").json();
    assert_eq!(
        json!(
            ["id", "producerId", "partitions", "streams", "groups"].map(|it| &rest["items"][0][it])
        ),
        json!(["open/é 1", open.producer.0.to_string(), 2, ["/a", "/b"], ["g"]])
    );

    for (topic, count) in [("a", 1), ("%2Fb", 1), ("other", 0)] {
        let listed = node.admin(&format!("GET /admin/transactions?topic={topic}"), "").await.json();
        assert_eq!(listed["items"].as_array().unwrap().len(), count, "{topic}");
    }
    for target in ["a/partitions/0", "a/partitions/0/bounds"] {
        assert_eq!(node.topic_fields(target, &["stableOffset", "nextOffset"]).await, json!([4, 5]));
    }
    for (before, expected) in [(4, json!([1, true])), (5, json!([2, false]))] {
        let target = format!("a/partitions/0/trim?before={before}");
        assert_eq!(node.topic_fields(&target, &["records", "exact"]).await, expected);
    }

    node.pico("transactions abort none").await.fails(1, "no such transactional id");
    node.admin("POST /admin/transactions/none/abort", "").await.is(404, "");
    node.admin("POST /admin/transactions/%0A/abort", "").await.is(400, "");
    node.pico("transactions abort done.well").await.fails(1, "no open transaction");
    let aborted = node.command("transactions abort").arg(open.id.as_str()).output().await.unwrap();
    assert!(aborted.status.success(), "{aborted:?}");
    kafka.reaches(&open.id, "CompleteAbort").await;
    assert_eq!((kafka.ends("a").await, kafka.offset("a", true).await), ((6, 6), Ok(-1)));
    assert_eq!(open.end(true).await, Err(Code::ProducerFenced));
    assert_eq!(kafka.consume("a").await, "0:x");
    for (outcome, count) in [("committed", 1.0), ("aborted", 2.0), ("timed_out", 0.0)] {
        let series = format!(r#"pico_transactions_total{{outcome="{outcome}"}}"#);
        assert_eq!(node.metric(&series).await, count, "{outcome}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Postgres and MinIO"]
async fn a_broker_on_postgres_and_minio_lists_the_ids_that_it_coordinates_and_any_node_aborts() {
    let cluster = Cluster::start(2, Wal::Bucket, "").await;
    let kafka = Brokers(cluster.nodes.iter().map(|node| node.kafka.clone()).collect());
    let (first, mut coordinated) = (&cluster.nodes[0], [Vec::new(), Vec::new()]);
    first.pico("create /a").await.ok();
    cluster.transfer("/a", 2).await;
    let ids = Vec::from_iter((0..8).map(|index| format!("t{index}")));
    for id in &ids {
        let mut producer = kafka.transactor(id, Era::Kip890).await;
        producer.write("a", "x").await;
        let find = one!(FindCoordinatorRequest, key_type = 1, key = producer.id.0.clone());
        let index = first.broker().await.call(&find, 3).await.unwrap().node_id.0 as usize - 1;
        let astray = cluster.nodes[1 - index].broker().await.call(&producer.ending(true), 5).await;
        assert_eq!(astray.unwrap().error_code, Code::NotCoordinator.code());
        coordinated[index].push(producer.id);
    }
    for (node, expected) in cluster.nodes.iter().zip(coordinated) {
        let listed =
            node.broker().await.call(&ListTransactionsRequest::default(), 2).await.unwrap();
        assert_eq!(
            Vec::from_iter(listed.transaction_states.into_iter().map(|it| it.transactional_id)),
            expected
        );
        assert_eq!(node.pico("transactions list --open").await.ok().out.lines().count(), ids.len());
    }
    for id in &ids {
        first.pico(&format!("transactions abort {id}")).await.ok();
        kafka.reaches(id, "CompleteAbort").await;
    }
    assert_eq!((kafka.ends("a").await, kafka.consume("a").await), ((16, 16), String::new()));
}
