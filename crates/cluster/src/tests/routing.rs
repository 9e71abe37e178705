//! From names to shards, and from shards to owners.

use std::collections::BTreeSet;

use super::*;

#[test]
fn similar_names_spread_evenly_over_the_shards() {
    let state = founded(16);
    let mut counts = [0; 16];
    for index in 0..16_000 {
        counts[state.shard(&name(&format!("/devices/{index}")), FIRST).index()] += 1;
    }
    assert!(counts.iter().all(|count| (800..1200).contains(count)), "{counts:?}");
}

#[test]
fn the_partitions_of_one_stream_spread_over_the_shards() {
    let state = founded(16);
    let shards: BTreeSet<_> =
        (0..1000).map(|index| state.shard(&name("/a"), Partition(index))).collect();
    assert_eq!(shards.len(), 16);
}

#[test]
fn a_partition_goes_to_the_owner_of_its_own_shard() {
    let mut state = two_nodes();
    apply(&mut state, Command::Assign { shards: vec![(Shard(2), TWO)] });
    release_all(&mut state);
    for index in 0..100 {
        let (stream, partition) = (name(&format!("/{index}")), Partition(index % 3));
        let has_moved = state.shard(&stream, partition) == Shard(2);
        assert_eq!(
            [ONE, TWO].map(|epoch| state.served_by(epoch, &stream, partition)),
            if has_moved { [None, Some(StreamEpoch(3))] } else { [Some(StreamEpoch(1)), None] }
        );
    }
}

#[test]
fn a_draining_node_serves_until_its_shards_move() {
    let mut state = two_nodes();
    apply(&mut state, Command::Drain { epoch: ONE });
    assert_eq!(route(&state, "/a"), served(ONE, 1));
}

#[test]
fn a_pinned_partition_is_served_while_its_shards_owner_is_fenced() {
    let mut state = two_nodes();
    transfer(&mut state, "/a", TWO);
    release_all(&mut state);
    fence(&mut state, ONE);
    assert_eq!((route(&state, "/a"), route(&state, "/b")), (served(TWO, 2), Route::Wait));
}

#[test]
fn a_key_follows_its_shard_whatever_happens_to_a_stream_of_that_name() {
    let mut state = two_nodes();
    transfer(&mut state, "/a", TWO);
    release_all(&mut state);
    freeze(&mut state, "/a", ONE);
    assert_eq!(state.route_key("/a"), served(ONE, 1));
    assign_all(&mut state, TWO);
    assert_eq!(state.route_key("/a"), Route::Wait);
}
