//! Groups that leave assigning to the server.

use pico_record::StreamName;

use super::*;
use crate::assign::{STREAMS_MAX, assign};
use crate::{SERVER_ASSIGNED, decode_names};

fn subscriber(streams: &[impl AsRef<str>]) -> Join {
    let names: Vec<_> =
        streams.iter().map(|text| StreamName::new(text.as_ref()).unwrap()).collect();
    let mut join = newcomer(&[]);
    join.profile.protocols.push(Protocol::subscribing_to(&names));
    Join { protocol_type: SERVER_ASSIGNED.to_owned(), ..join }
}

#[test]
fn a_subscription_is_the_same_in_any_order_and_with_repeats() {
    assert_eq!(subscriber(&["/b", "/a", "/b"]).profile.protocols[0].metadata, "/a\n/b");
}

#[test]
fn each_subscribed_stream_goes_to_exactly_one_of_its_subscribers() {
    const STREAMS: [&str; 3] = ["/a", "/b", "/c"];
    let subset = |bits: usize| {
        let chosen = (0..STREAMS.len()).filter(|index| (bits >> index) & 1 == 1);
        Bytes::from(chosen.map(|index| STREAMS[index]).collect::<Vec<_>>().join("\n"))
    };
    for bits in 0..512 {
        let subscriptions = [subset(bits), subset(bits >> 3), subset(bits >> 6)];
        let shares = assign(&subscriptions);
        for stream in STREAMS {
            let has = |names: &Bytes| decode_names(names).contains(&stream);
            let takers: Vec<usize> = (0..3).filter(|&member| has(&shares[member])).collect();
            assert_eq!(takers.len(), usize::from(subscriptions.iter().any(has)), "{shares:?}");
            assert!(takers.iter().all(|&member| has(&subscriptions[member])), "{shares:?}");
        }
    }
}

#[test]
fn members_with_the_same_subscription_get_even_shares() {
    let shares = assign(&["/a\n/b\n/c\n/d\n/e\n/f\n/g"; 3].map(Bytes::from));
    let sizes: Vec<_> = shares.iter().map(|share| decode_names(share).len()).collect();
    assert_eq!(sizes, [3, 2, 2]);
}

#[test]
fn streams_with_the_fewest_subscribers_are_given_out_first() {
    assert_eq!(assign(&[Bytes::from("/a\n/z"), Bytes::from("/a")]), ["/z", "/a"]);
}

#[test]
fn the_server_assigns_as_the_generation_begins_and_tells_every_member() {
    let mut group = ClockedGroup::empty();
    let join = subscriber(&["/a", "/b"]);
    answer(group.join_with("a", join.clone()).unwrap()).unwrap();
    let second = group.join_with("b", join.clone()).unwrap();
    let first = group.rejoin_with("a", join).unwrap();
    for later in [first, second] {
        let joined = answer(later).unwrap();
        let shares: Vec<Bytes> =
            joined.group.members.iter().map(|member| member.assignment.clone()).collect();
        assert!(joined.is_assigned);
        assert_eq!(shares, ["/a", "/b"]);
    }
    assert_eq!(group.stage(), (Phase::Stable, 2));
}

#[test]
fn the_limit_on_streams_counts_each_once_across_the_members() {
    let mut group = ClockedGroup::empty();
    let streams: Vec<_> = (0..STREAMS_MAX).map(|index| format!("/{index}")).collect();
    answer(group.join_with("a", subscriber(&streams)).unwrap()).unwrap();
    assert!(matches!(group.join_with("b", subscriber(&["/more"])), Err(GroupError::Full(_))));
    assert!(group.join_with("b", subscriber(&["/0"])).is_ok());
}
